"""One spelling for text that looks the same: no accents, no fancy fonts, no look-alike letters."""

import re
import unicodedata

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
