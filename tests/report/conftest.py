import pytest


@pytest.fixture
def folder(tmp_path):
    """Writes `ham` and `spam`, each a list of messages, and returns the folder that holds them."""

    def write(ham, spam, name="heldout"):
        for label, messages in (("ham", ham), ("spam", spam)):
            (tmp_path / name / label).mkdir(parents=True)
            for number, raw in enumerate(messages):
                (tmp_path / name / label / f"{number:04}.eml").write_bytes(raw)
        return tmp_path / name

    return write
