"""What a mail folder is for, going by the names that mail programs and servers give it."""

import re
import unicodedata
from typing import Literal

Role = Literal["junk", "trash", "drafts", "sent", "archive", "inbox"]

# In lower case.
NAMES: dict[Role, str] = {
    "junk": "junk, spam, junk e-mail, junk email, junk mail, junk-e-mail, junkmail, bulk mail, "
    "spamverdacht, unerwünscht, courrier indésirable, indésirables, pourriel, pourriels, "
    "correo no deseado, no deseado, posta indesiderata, indesiderata, lixo eletrônico, "
    "ongewenste e-mail, ongewenst, skräppost, uønsket e-post, uønsket mail, roskaposti, "
    "wiadomości-śmieci, nevyžádaná pošta, levélszemét, спам, нежелательная почта, "
    "迷惑メール, 垃圾邮件, 垃圾郵件, 정크 메일",
    "trash": "trash, bin, deleted, deleted items, deleted messages, recycle bin, wastebasket, "
    "expunged, papierkorb, gelöscht, gelöschte elemente, gelöschte objekte, corbeille, "
    "éléments supprimés, papelera, elementos eliminados, cestino, posta eliminata, lixeira, lixo, "
    "itens excluídos, itens eliminados, prullenbak, prullenmand, verwijderde items, papperskorg, "
    "papperskorgen, borttagna objekt, borttaget, papirkurv, slettet post, slettede elementer, "
    "roskakori, poistetut, kosz, elementy usunięte, koš, kôš, odstraněná pošta, kuka, "
    "törölt elemek, çöp kutusu, silinmiş öğeler, корзина, удаленные, удалённые, кошик, видалені, "
    "ゴミ箱, ごみ箱, 削除済みアイテム, 已删除, 已删除邮件, 废件箱, 垃圾桶, 刪除的郵件, 휴지통, "
    "지운 편지함",
    "drafts": "drafts, draft, templates, outbox, unsent messages, notes, entwürfe, brouillons, "
    "borradores, bozze, rascunhos, concepten, utkast, kladder, luonnokset, kopie robocze, "
    "koncepty, черновики, 下書き, 草稿, 草稿箱",
    "sent": "sent, sent items, sent messages, sent mail, sent-mail, gesendet, gesendete elemente, "
    "gesendete objekte, envoyés, éléments envoyés, enviados, elementos enviados, itens enviados, "
    "posta inviata, inviata, verzonden, verzonden items, skickat, sendt, lähetetyt, wysłane, "
    "odeslaná pošta, отправленные, 送信済み, 送信済みアイテム, 已发送, 已发送邮件",
    "archive": "archive, archives, archiv, archivo, archivio, arquivo, archief, arkiv, arkisto, "
    "archiwum, архив, アーカイブ, 归档, ham, not spam",
    "inbox": "inbox",
}
_ROLES = {name: role for role, names in NAMES.items() for name in names.split(", ")}


def role_of(folder: str) -> Role | None:
    """The role of a folder or else of its nearest parent: `INBOX.Trash.Old` is trash."""
    parts = re.split("[./]", unicodedata.normalize("NFC", _decoded(folder)).lower())
    roles = [_ROLES[part] for part in parts if part in _ROLES]
    if "trash" in roles:
        return "trash"
    if parts[-1] != "inbox":
        roles = [role for role in roles if role != "inbox"]
    return roles[-1] if roles else None


def _decoded(name: str) -> str:
    """Maildir++ keeps names in IMAP's modified UTF-7."""

    def decode(match: re.Match[str]) -> str:
        return f"+{match[1].replace(',', '/')}-".encode().decode("utf-7", "replace")

    return re.sub("&([A-Za-z0-9+,]+)-", decode, name)
