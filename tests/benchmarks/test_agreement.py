import base64

from benchmarks.agreement import interfaces, outcome
from harness.mail import ham, spam


def test_every_interface_gives_the_same_score(model_path):
    mixed = spam(1001).partition(b"\n\n")[2] + ham(1001).partition(b"\n\n")[2]
    messages = [
        ham(1000),
        spam(1000),
        spam(1002).replace(b"\n", b"\r\n"),
        b"X-Spam-Flag: YES\n" + ham(1002).replace(b"Subject: ", b"Subject:\n\t\xe9 ").rstrip(),
        b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(mixed),
        ham(1003) + b".\n..dots\n" + mixed * 500,
    ]
    with interfaces(model_path) as ways:
        found = {name: [outcome(way(raw)) for raw in messages] for name, way in ways.items()}
    assert found == dict.fromkeys(ways, found["library"])
    assert len(set(found["library"])) > 3
    assert all("reason=model" in text for text in found["library"])
