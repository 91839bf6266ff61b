"""The commands say when an entry may have no effect."""

from harness.cli import run


def test_a_domain_needs_no_at_sign_and_a_bare_login_gets_a_note(model_path):
    for typed, owner in {"example.com": "@example.com", "john.doe": "john.doe"}.items():
        output = run("--db", model_path, "block", "ann@partner.example", "--user", typed).output
        assert f"for {owner}\n" in output and ("may never apply" in output) == ("@" not in owner)
