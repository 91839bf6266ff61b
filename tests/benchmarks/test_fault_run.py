"""Short forms of `python -m benchmarks.faults`."""

from benchmarks.faults.run import FAULTS, run
from harness.load import Load, Tally
from harness.next_hop import Arrival


def test_kills_lose_and_alter_nothing(model_path):
    outcome = run(model_path, 2000, 50, [*FAULTS])
    assert outcome.tally._replace(sent_twice=0) == Tally(2000, 0, 0, 0, 0, 0, 0)
    assert outcome.retries and outcome.trainings


def test_sigterm_and_sighup_send_nothing_twice(model_path):
    outcome = run(model_path, 2000, 50, ["daemon restarted", "daemon reloaded"])
    assert outcome.tally == Tally(2000, 0, 0, 0, 0, 0, 0)
    assert outcome.logged == 2000


def test_the_tally_sees_each_kind_of_harm():
    load = Load(0, 0, 0)
    load.acknowledged = {1: "a", 2: "b", 4: "c"}
    arrivals = [Arrival(1, "spam", "a"), Arrival(1, "unscored", "a"), Arrival(2, "ham", "other")]
    assert load.tally(arrivals) == Tally(3, 1, 1, 0, 1, 1, 1)
