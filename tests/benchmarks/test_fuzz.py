import pytest

from benchmarks.fuzz.seeds import SEEDS
from benchmarks.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_invariants_hold_for_the_seeds_cut_anywhere(name):
    for seed in SEEDS[name]:
        for end in range(len(seed) + 1):
            TARGETS[name](seed[:end])
