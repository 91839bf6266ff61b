import email
import email.policy
import re
from pathlib import Path

import pytest

CORPUS = Path(__file__).parents[2] / "corpus"


@pytest.fixture(scope="module")
def sample():
    paths = sorted(CORPUS.glob("*/*/*.eml"))
    assert paths
    return [email.message_from_bytes(p.read_bytes(), policy=email.policy.default) for p in paths]


def texts(message):
    return [part.get_content() for part in message.walk() if part.get_content_maintype() == "text"]


@pytest.mark.parametrize("split", ["train", "holdout"])
def test_the_readme_counts_the_messages(split):
    ham, spam = (len(list((CORPUS / split / label).iterdir())) for label in ("ham", "spam"))
    assert f"| `{split}` | {ham} | {spam} |" in (CORPUS / "README.md").read_text()


def test_no_message_occurs_twice(sample):
    assert len({message["Subject"] for message in sample}) == len(sample)
    assert len({texts(message)[0] for message in sample}) == len(sample)


def test_every_host_and_address_is_reserved(sample):
    for message in sample:
        text = "\n".join([*message.values(), *texts(message)])
        for host in re.findall(r"(?:@|://)([\w-]+(?:\.[\w-]+)+)", text):
            assert re.search(r"(^|\.)example(\.(org|com|net))?$", host)
        for address in re.findall(r"\d+\.\d+\.\d+\.\d+|IPv6:[\w:]+", text):
            assert address.startswith(("192.0.2.", "198.51.100.", "203.0.113.", "IPv6:2001:db8:"))
