import pytest

from harness.cli import run
from nbfilter import config


@pytest.fixture
def file(tmp_path):
    return tmp_path / "nbfilter.toml"


def test_flags_override_the_environment_which_overrides_the_file(file, monkeypatch):
    file.write_text('db = "/file.db"\n[thresholds]\ntag = 6\nreject = 20\n')
    monkeypatch.setenv("NBFILTER_DB", "/environment.db")
    monkeypatch.setenv("NBFILTER_THRESHOLDS_TAG", "7.5")
    loaded = config.load(file, {"db": None})
    assert (loaded.db, loaded.thresholds.tag, loaded.thresholds.reject) == (
        "/environment.db",
        7.5,
        20,
    )
    assert config.load(file, {"db": "/flag.db"}).db == "/flag.db"


def test_the_model_does_not_depend_on_the_working_folder_or_home(file, monkeypatch):
    file.write_bytes(b'\xef\xbb\xbfdb = "model.db"\r\n')
    monkeypatch.chdir("/")
    monkeypatch.setenv("HOME", "/elsewhere")
    assert config.load(file, {}).db == str(file.parent / "model.db")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[thresholds]\ntagg = 5", "tagg"),
        ("[threshold]\ntag = 5", "threshold"),
        ('[thresholds]\ntag = "high"', "thresholds.tag"),
        ("[thresholds]\ntag = 50", "rising order"),
        ("[thresholds]\ntag = nan", "rising order"),
        ("[model]\nmin_lessons = 0", "model.min_lessons"),
        ('[model]\nclassifier = "magic"', "magic"),
        ("db = ", "line 1"),
        ('[site]\naliases_from = "/x"\n[site]\ngateways = []', "a second [site] (at line 3"),
        ('[sync]\ndns = "off"', "move it to the top of the file"),
        ("[sync]\ngateways = []", "move it under [site]"),
        ("authserv_ids = []", "move it under [site]"),
        ('dns = "on"', "IP address and port"),
        ('dns = "ns.example.org:53"', "IP address and port"),
        ('dns = "::1:53"', "IP address and port"),
        ('dns = "127.0.0.1:0"', "IP address and port"),
    ],
)
def test_a_bad_file_is_one_line_that_names_the_cause(file, text, named):
    file.write_text(text + "\n")
    result = run("--config", file, "status")
    [line] = result.stderr.splitlines()
    assert result.exit_code == 1
    assert named in line
    assert str(file) in line


def test_a_bad_value_in_the_environment(monkeypatch):
    monkeypatch.setenv("NBFILTER_MODEL_MIN_LESSONS", "many")
    assert "model.min_lessons" in run("status").stderr


def test_the_working_folder_may_be_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    assert config.load(None, {"db": "/state/model.db"}).state_dir == "/state"


def test_a_system_config_that_is_out_of_reach_is_not_passed_over(file, monkeypatch):
    file.symlink_to(file)
    monkeypatch.delenv("NBFILTER_CONFIG")
    monkeypatch.setattr(config, "SYSTEM_CONFIG", file / "nbfilter.toml")
    assert "cannot read the config file" in run("--db", file.parent / "m.db", "status").stderr
