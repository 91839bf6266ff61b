import os
import subprocess
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("variables", "maintainer"),
    [
        ({"DEBFULLNAME": "A & B", "DEBEMAIL": "a@example.org"}, "A & B <a@example.org>"),
        ({"DEBEMAIL": "Ann <a@example.org>", "EMAIL": "b@example.org"}, "Ann <a@example.org>"),
        ({}, "Builder <builder@example.org>"),
    ],
)
def test_the_maintainer_is_whoever_builds(tmp_path, variables, maintainer):
    (tmp_path / ".gitconfig").write_text("[user]\nname = Builder\nemail = builder@example.org\n")
    variables = variables | {"PATH": os.environ["PATH"], "HOME": tmp_path}
    said = subprocess.check_output(PROJECT / "packaging/maintainer", cwd=tmp_path, env=variables)
    assert said.decode() == f"{maintainer}\n"


@pytest.mark.parametrize("main", sorted(PROJECT.glob("benchmarks/*/__main__.py")))
def test_importing_a_benchmark_does_not_run_it(main):
    assert '\nif __name__ == "__main__":\n' in main.read_text()
