"""A mailbox as `sync` sees it: what its folders are for, and what is noted on its messages."""

import os
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, Set
from functools import lru_cache
from typing import Literal, NamedTuple, Protocol

from nbfilter.mail.headers import FieldFinder, decode_value
from nbfilter.values import Label

Role = Literal["junk", "trash", "drafts", "sent", "archive", "inbox"]

_NOT_SPAM = ("ham", "not spam", "no spam", "not junk")
# Case and accents do not matter here, but Sieve needs the accents as people write them.
_NAMES: dict[Role, str] = {
    "junk": "junk, spam, spams, junk e-mail, junk email, junk mail, junk-e-mail, bulk mail, "
    "éléments indésirables, "
    "spamverdacht, unerwünscht, courrier indésirable, indésirables, pourriel, pourriels, "
    "correo no deseado, no deseado, posta indesiderata, indesiderata, lixo eletrônico, "
    "e-mail de lixo, ongewenste e-mail, ongewenst, skräppost, uønsket e-post, uønsket mail, "
    "uønsket post, søppelpost, roskaposti, wiadomości-śmieci, nevyžádaná pošta, nevyžiadaná pošta, "
    "infikované položky, levélszemét, e-mail nedorit, gereksiz, gereksiz e-posta, önemsiz, "
    "İstenmeyen, ανεπιθύμητα, ανεπιθύμητη αλληλογραφία, спам, нежелательная почта, небажана пошта, "
    "迷惑メール, 垃圾, 垃圾箱, 垃圾邮件, 垃圾郵件, 정크 메일, 스팸함, דואר זבל, thư rác",
    "trash": "trash, bin, rubbish, deleted, deleted items, deleted messages, recycle bin, "
    "wastebasket, expunged, papierkorb, gelöscht, gelöschte elemente, gelöschte objekte, "
    "corbeille, éléments supprimés, papelera, elementos eliminados, cestino, posta eliminata, "
    "lixeira, lixo, itens excluídos, itens excluidos, itens eliminados, prullenbak, prullenmand, "
    "verwijderde items, papperskorg, papperskorgen, borttagna objekt, borttagna meddelanden, "
    "borttaget, skräp, papirkurv, skraldespand, slettet post, slettet mails, slettede elementer, "
    "roskakori, poistetut, kosz, elementy usunięte, koš, kôš, odstraněná pošta, "
    "odstránené položky, kuka, törölt elemek, coș de gunoi, elemente șterse, çöp kutusu, "
    "silinmiş öğeler, κάδος απορριμάτων, κάδος απορριμμάτων, διαγραμμένα, корзина, удаленные, "
    "удалённые, удаленные элементы, кошик, видалені, видалені елементи, кошче, ゴミ箱, ごみ箱, "
    "削除済みアイテム, 已删除, 已删除邮件, 已删除消息, 废件箱, 垃圾桶, 刪除的郵件, 휴지통, "
    "지운 편지함, אשפה, פריטים שנמחקו, المهملات, العناصر المحذوفة, thùng rác",
    "drafts": "drafts, draft, templates, outbox, unsent messages, notes, entwürfe, brouillons, "
    "borradores, bozze, rascunhos, concepten, utkast, udkast, kladde, kladder, luonnokset, "
    "kopie robocze, koncepty, piszkozatok, taslaklar, πρόχειρα, черновики, чернетки, 下書き, 草稿, "
    "草稿箱",
    "sent": "sent, sent items, sent messages, sent mail, sent-mail, gesendet, gesendete elemente, "
    "gesendete objekte, envoyés, éléments envoyés, enviados, elementos enviados, itens enviados, "
    "posta inviata, inviata, verzonden, verzonden items, skickat, skickade meddelanden, sendt, "
    "sendte mails, lähetetyt, wysłane, odeslaná pošta, odoslaná pošta, odoslané, elküldött elemek, "
    "gönderilmiş öğeler, απεσταλμένα, отправленные, отправленные элементы, надіслані, "
    "надіслані елементи, 送信済み, 送信済みアイテム, 已发送, 已发送邮件, 已发送消息",
    "archive": "archive, archives, archiv, archivo, archivio, arquivo, arquivos, archief, arkiv, "
    "arkiverat, arkeverat, arkiveret mails, arkisto, archiwum, archivovať, arşiv, αρχειοθετημένα, "
    f"архив, архів, アーカイブ, 归档, {', '.join(_NOT_SPAM)}",
    "inbox": "inbox",
}
NAMES = {role: names.split(", ") for role, names in _NAMES.items()}

_SPECIAL_USE: dict[str, Role] = {
    "\\trash": "trash",
    "\\junk": "junk",
    "\\drafts": "drafts",
    "\\sent": "sent",
    "\\archive": "archive",
}
VIEWS = frozenset({"\\all", "\\flagged", "\\important"})
"""The attributes of folders that show mail which lies elsewhere, perhaps in Trash."""

_SPAM = frozenset({"junk", "$junk"})
_HAM = frozenset({"nonjunk", "$nonjunk", "notjunk", "$notjunk"})
_FLAGS = {"S": "\\seen", "R": "\\answered", "T": "\\deleted"}
_FIELDS = FieldFinder(("x-gmail-labels", "x-keywords", "x-mozilla-keys"))
_LABEL = re.compile(r'"([^"]*)"|([^,]+)')


def _folded(name: str) -> str:
    """Without case, accents and gaps. Turkish has a dotless i, whose capital is the plain I."""
    letters = unicodedata.normalize("NFKD", name.upper().lower())
    return "".join(c for c in letters if not (unicodedata.combining(c) or c in " -_"))


_ROLES = {_folded(name): role for role, names in NAMES.items() for name in names}


@lru_cache(maxsize=4096)
def role_of(folder: str) -> Role | None:
    """By name alone, of a folder or else of its nearest parent: `INBOX.Trash.Old` is trash."""
    return role_in(decoded(folder), {})


def role_in(folder: str, attributes: Mapping[str, Iterable[str]]) -> Role | None:
    """`attributes` has those of the folder and its parents, in lower case, by full name."""
    role: Role | None = None
    for part in re.finditer("[^./]+", folder):
        special = (_SPECIAL_USE.get(a) for a in attributes.get(folder[: part.end()], ()))
        name = _folded(part[0])
        own = next(filter(None, special), None) or _ROLES.get(name)
        if role == "junk" and own != "trash" and name not in map(_folded, _NOT_SPAM):
            continue  # Junk/Archive holds old spam.
        if role != "trash":
            role = own or (None if role == "inbox" else role)
    return role


def decoded(name: str) -> str:
    """Maildir++ keeps names in IMAP's modified UTF-7 (RFC 3501, 5.1.3)."""
    if "&" not in name:
        return name
    from imapclient import imap_utf7  # Few names need it, and it is slow to import.

    try:
        return str(imap_utf7.decode(name.encode("ascii")))
    except UnicodeError:  # A folder of another kind, such as R&D.
        return name


def keyword_label(flags: Set[str]) -> Label | None:
    """Takes lower case. Programs set "not junk" on arrival and leave it, so "junk" is later."""
    return "spam" if flags & _SPAM else "ham" if flags & _HAM else None


def maildir_letters(folder: str) -> dict[str, str]:
    """What the letters in a file's name mean. Dovecot writes keyword 0 as `a`, and so on."""
    try:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(f"{folder}/dovecot-keywords", flags), "rb") as file:
            text = (file.read(1 << 16) or b"").decode("utf-8-sig", "replace").lower()
    except FileNotFoundError:
        return _FLAGS
    return _FLAGS | {chr(97 + int(n)): name for n, name in re.findall(r"(?m)^(\d\d?) (\S+)", text)}


def noted_in_header(raw: bytes) -> tuple[list[str], set[str]]:
    """The Gmail labels and the keywords that an export or an mbox keeps in the header."""
    found = _FIELDS.find(raw)
    if not found:
        return [], set()
    labels = decode_value(found.pop(b"x-gmail-labels", b"")).decode(errors="replace")
    keywords = b" ".join(found.values()).decode(errors="replace").lower().replace(",", " ")
    return [(a or b).strip() for a, b in _LABEL.findall(labels)], set(keywords.split())


class Item(NamedTuple):
    """A message in a folder, as a listing shows it."""

    folder: str
    role: Role | None
    id: str
    """Names the same content for as long as the message stays in its folder."""
    handle: str
    """What the account needs to fetch it."""
    flags: frozenset[str]
    """IMAP's flags and keywords, in lower case."""
    arrived: float
    """When the mailbox says that it came: IMAP's INTERNALDATE, a file's time of modification."""


class Account(Protocol):
    """Read-only. Messages that vanish meanwhile are left out; other failures are SourceError."""

    login: str

    def items(self, skip: Container[Role | None]) -> Iterator[Item]:
        """Every message but those in folders with a role in `skip`."""

    def glance(self, items: Sequence[Item]) -> Iterator[tuple[Item, bytes]]:
        """The header, and enough more to tell one delivery from another after a move."""

    def fetch(self, items: Sequence[Item]) -> Iterator[tuple[Item, bytes]]: ...
