"""The texts of an excerpt that features are drawn from, each under its own name.

Text that looks the same is folded to one spelling: no accents, fancy fonts or look-alike letters.
"""

import re
import unicodedata
from collections.abc import Collection
from itertools import repeat

from nbfilter.mail.addresses import domain_of, registered_name
from nbfilter.mail.authentication import identity, site_checks
from nbfilter.mail.origin import LOGGED_IN, NETWORK
from nbfilter.mail.spacing import join_letters
from nbfilter.values import Excerpt

# These come first, and their shapes also give 4-grams.
LEADING_FIELDS = (b"from", b"to", b"message-id", b"x-mailer")
_OTHER_FIELDS = (
    b"reply-to", b"cc", b"in-reply-to", b"list-id", b"precedence", b"auto-submitted",
    b"organization", b"user-agent", b"x-priority", b"importance",
)  # fmt: skip
_HEADER_FIELDS = LEADING_FIELDS + _OTHER_FIELDS
# The subject comes twice: its words count under its own name, and as words of the body.
NAMES = (
    *(name.decode() for name in _HEADER_FIELDS),
    "subject",
    "subject",
    "body",
    "link",
    "part",
    "hidden",
)
SUBJECT = NAMES.index("subject")
"""The first section of the text. Those before it are the header."""
BODY = NAMES.index("body")

_ABSENT = repeat(b"")

_LOOK_ALIKES = dict(
    zip(
        "авекмнорстухіјѕԁԛԝһӏүαβεηικνορτυχωϲζμıɡɑɩʟɴʀʏɪʙɢʜᴀᴄᴅᴇꜰᴊᴋᴍᴏᴘꜱᴛᴜᴠᴡᴢօսոøłđħ‘’ʼ´",
        "abekmhopctyxijsdqwhlyabenikvoptuxwczmigailnryibghacdefjkmopstuvwzounoldh''''",
        strict=True,
    )
) | {"Ν": "n", "Η": "h", "Υ": "y"}
_WITHOUT_SPACES = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_NOT_ASCII = re.compile(r"[^\x00-\x7f][^\x00-\x1f!-\x7f]*")
_MAX_REMEMBERED = 30_000
_ASCII = bytes(range(128))
_OTHER_SCRIPT_SHARE = 0.2
_SAMPLED_LETTERS = 50
_FIRST_IDEOGRAPH = 0x3400

_NAMING_THE_AUTHOR = b"reply-to", b"message-id", b"organization"


def sections(excerpt: Excerpt) -> list[bytes]:
    """In the order of NAMES; empty where the message has no such text."""
    field = excerpt.fields.get
    subject = join_letters(field(b"subject", b""))
    return [
        *map(field, _HEADER_FIELDS, _ABSENT),
        subject,
        subject,
        excerpt.text,
        excerpt.links,
        excerpt.parts,
        excerpt.hidden_text,
    ]


def origin_words(excerpt: Excerpt, authserv_ids: Collection[str]) -> list[bytes]:
    """Who sent it, and what the site's own servers found.

    A pass is no word by itself: it tells only that the From domain is real.
    """
    words = excerpt.origin.split()
    if excerpt.checks and (believed := site_checks(excerpt.checks, authserv_ids)):
        words += sorted(word.encode() for word in believed if "_pass" not in word)
        if identity(believed) == "verified":
            words.append(b"verified:" + domain_of(excerpt.sender).encode())
    return words


def other_script(text: bytes) -> int:
    """A number from 1 to 127 for the script, or 0 if most of the text is in Latin letters.

    Unicode gives an alphabet a block of about 128 characters. All ideographs count as one script.
    """
    rest = b"" if text.isascii() else text.translate(None, _ASCII)
    if len(rest) <= _OTHER_SCRIPT_SHARE * len(text):
        return 0
    characters = rest.decode(errors="ignore")
    letters = sorted(filter(str.isalpha, characters[:: len(characters) // _SAMPLED_LETTERS + 1]))
    return min(ord(letters[len(letters) // 2]), _FIRST_IDEOGRAPH) // 128 if letters else 0


class _Folds(dict[int, str]):
    """A table for `str.translate` that fills as characters are met."""

    def __missing__(self, code: int) -> str:
        folded = "".join(map(_fold_character, unicodedata.normalize("NFKD", chr(code))[:4]))
        if len(self) < _MAX_REMEMBERED:
            self[code] = folded
        return folded


_FOLDS = _Folds()


def fold(text: bytes) -> bytes:
    """Works character by character, so the fold of a text is the folds of its words."""
    if text.isascii():
        return text
    decoded = text.decode(errors="ignore")
    return _NOT_ASCII.sub(lambda run: run[0].translate(_FOLDS), decoded).encode()


def _fold_character(character: str) -> str:
    if look_alike := _LOOK_ALIKES.get(character) or _LOOK_ALIKES.get(character.lower()):
        return look_alike
    if character.isascii():
        return character
    category = unicodedata.category(character)
    if category == "Cf" or "\u0300" <= character <= "\u036f":
        return ""
    if category[0] in "PZC":
        return " "
    # As words of their own, characters give single and pair features without a dictionary.
    if category[0] == "S" or unicodedata.name(character, "").startswith(_WITHOUT_SPACES):
        return f" {character} "
    return character.casefold()


def without_forged_author(excerpt: Excerpt, authserv_ids: Collection[str]) -> Excerpt:
    """Or forgeries in Junk would count against the real sender, and his good mail for forgers."""
    if not excerpt.checks or identity(site_checks(excerpt.checks, authserv_ids)) != "failed":
        return excerpt
    domain = registered_name(domain_of(excerpt.sender)).encode()
    fields = {
        name: value
        for name, value in excerpt.fields.items()
        if name != b"from" and not (name in _NAMING_THE_AUTHOR and domain in value.lower())
    }
    claims = {b"%b:%b" % (kind, domain) for kind in (b"from", b"envelope", b"sender", b"signer")}
    origin = b" ".join(word for word in excerpt.origin.split() if word not in claims)
    return excerpt._replace(fields=fields, origin=origin)


def as_a_lesson(excerpt: Excerpt, authserv_ids: Collection[str]) -> Excerpt:
    """A user's own mail is never judged, so its header could only ever help those who copy it."""
    if excerpt.fields.get(NETWORK) == LOGGED_IN:
        subject = {b"subject": excerpt.fields.get(b"subject", b"")}
        return excerpt._replace(fields=subject, origin=b"", checks=())
    return without_forged_author(excerpt, authserv_ids)
