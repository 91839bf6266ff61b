from click.testing import CliRunner

from benchmarks import through_postfix
from harness.mail import ham, spam
from harness.servers import program_for_root


def test_a_short_run(tmp_path):
    program_for_root("postconf")
    lines = []
    for number in range(40):
        for label, raw in (("ham", ham(number)), ("spam", spam(number))):
            (tmp_path / f"{label}{number}").write_bytes(b"X-Spam-Flag: YES\n" + raw + b".\n")
            lines.append(f"{label} {label}{number}\n")
    (tmp_path / "index").write_text("".join(lines))
    result = CliRunner().invoke(through_postfix.main, [str(tmp_path / "index")])
    assert result.exit_code == 0, result.output
    assert "| Unchanged by the proxy | 24 | 24 |" in result.output


def test_only_verdict_headers_are_overlooked():
    strip = through_postfix.without_verdict
    plain = b"A: b\r\n\r\nbody\r\n"
    assert strip(b"x-nbfilter: a\r\n b\r\n" + plain) == strip(plain)
    assert strip(plain + b"X-Nbfilter: a\r\n") != strip(plain) != strip(b"B: c\r\n" + plain)
