"""What keywords mean, over the runs of `sync` that see one message."""

import pytest

from nbfilter.mailboxes.folders import Item
from nbfilter.mailboxes.sync import State, infer, tagger_of


def votes(*states, tagger=None):
    """Each state is a role and flags, such as `inbox \\seen $junk`."""
    before, taught, cast = None, None, []
    for state in states:
        role, *flags = state.lower().split()
        now = State.of([Item(role, role, "1", "1", frozenset(flags), 0)], now=0)
        if view := infer(now, before, taught, tagger, was_filed=False):
            cast.append(f"{view.label} {'mark' if view.deliberate else 'observed'}")
        before, taught = now, view or taught
    return cast


@pytest.mark.parametrize("junk", ["Junk", "$Junk", "JUNK"])
@pytest.mark.parametrize("not_junk", ["NonJunk", "$NotJunk", "NotJunk", "$NonJunk"])
def test_keywords(junk, not_junk):
    assert votes(f"inbox \\Seen {junk}") == ["spam mark"]
    assert votes(f"inbox {not_junk}") == []
    assert votes("inbox", f"inbox \\Seen {not_junk}") == ["ham observed"]
    assert votes(f"inbox {not_junk}", f"inbox {not_junk} {junk}") == ["spam mark"]
    assert votes(f"inbox {junk}", f"inbox {not_junk}") == ["spam mark", "ham mark"]
    assert votes(f"junk {not_junk}") == ["spam mark"]
    assert votes("inbox", f"junk {not_junk}") == ["spam mark"]
    assert votes(f"junk {junk}", f"junk {not_junk}") == ["spam mark"]
    assert votes(f"junk {junk}", f"inbox {junk}") == ["spam mark", "ham mark"]


def test_a_keyword_that_repeats_our_verdict_is_no_mark():
    assert votes("junk $Junk", tagger="nbfilter") == []
    assert votes("inbox $Junk", tagger="nbfilter") == ["spam observed"]
    assert votes("inbox \\Seen $NotJunk", tagger="nbfilter") == []


@pytest.mark.parametrize(
    ("field", "tagger"),
    [
        (b"X-Spam-Flag: YES", "other"),
        (b"x-spam: yes", "other"),
        (b"X-Spam-Flag: true", "other"),
        (b"X-Bogosity: Spam, tests=bogofilter", "other"),
        (b"X-Spamd-Result: default: True [16.00 / 15.00];", "other"),
        (b"X-Spamd-Result: default: False [1.00 / 15.00];", None),
    ],
)
def test_other_filters_verdicts(field, tagger):
    assert tagger_of(field + b"\nSubject: x\n\nX-Spam-Flag: YES\n") == tagger


@pytest.mark.parametrize("kept", ["inbox \\Answered", "archive"])
def test_a_sender_gains_nothing_by_writing_another_filters_tag(kept):
    assert votes(kept, tagger="other") == votes(kept) == ["ham observed"]
    assert votes("inbox", kept, tagger="nbfilter") == ["ham mark"]
    assert votes("junk", kept, tagger="other") == ["spam observed", "ham mark"]
