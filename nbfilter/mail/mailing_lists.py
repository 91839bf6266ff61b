"""The names of the mailing list that a message claims to come from. Anyone can write them."""

import re

from nbfilter.values import Excerpt

_LIST_ID = re.compile(rb"(?:^|<)\s*+([\w+=.-]{1,255}+)\s*+(?:>|$)")  # RFC 2919
_LIST_POST = re.compile(rb"mailto:([\w+=.-]{1,64}+@[\w.-]{1,253}+)", re.I)  # RFC 2369
_LIST_ADDRESS = re.compile(
    r"@(?:lists?|listserv|mailman|freelists|vger|(?:google|yahoo)?groups)\."
    r"|-(?:list|users?|dev|devel|discuss|talk)@"
)


def list_names(excerpt: Excerpt) -> list[str]:
    """Its address, and its List-Id in angle brackets, as far as it has them."""
    names = []
    if (field := excerpt.fields.get(b"list-post")) and (found := _LIST_POST.search(field)):
        names.append(found[1].decode().lower())
    if (field := excerpt.fields.get(b"list-id")) and (ids := _LIST_ID.findall(field)):
        names.append(f"<{ids[-1].decode().lower()}>")
    return names


def is_list_address(address: str) -> bool:
    """By custom, as `talk@lists.example` and `linux-users@example.org` are."""
    return bool(_LIST_ADDRESS.search(address))


def as_list_id(name: str) -> str:
    """By custom, the list `talk@lists.example` has the id `<talk.lists.example>`."""
    return name if name.startswith("<") else f"<{name.replace('@', '.')}>"


def as_address(name: str) -> str:
    return name[1:-1].replace(".", "@", 1) if name.startswith("<") else name
