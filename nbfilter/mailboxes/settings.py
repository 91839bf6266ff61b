"""The settings of feedback."""

import re
from urllib.parse import quote

from msgspec.structs import force_setattr

from nbfilter.settings import Section
from nbfilter.values import user_id

_PRIVATE = ("example", "test", "invalid", "local", "lan", "internal")


class FeedbackSettings(Section, frozen=True):
    domain: str = ""
    """Added to logins that have none, so that `bob` is the user who gets mail as `bob@domain`."""
    spam_addresses: tuple[str, ...] = ()
    ham_addresses: tuple[str, ...] = ()
    dovecot_config: str = ""
    """Dovecot's main config file, if it is not where Dovecot looks by default."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]*", self.domain):
            raise ValueError("domain must be a bare domain, such as example.com")
        for address in self.spam_addresses + self.ham_addresses:
            if not re.fullmatch(r"[^@+\s]+@[^@\s]+", address):
                raise ValueError(f"{address!r} is not a whole address without a +detail")
        if set(map(user_id, self.spam_addresses)) & set(map(user_id, self.ham_addresses)):
            raise ValueError("an address cannot be in both spam_addresses and ham_addresses")

    def user(self, login: str | None) -> str:
        return user_id(login, self.domain)

    def owner(self, text: str) -> str:
        """A user or an @domain, as people type them. `john.doe` is a login, and `doe.org` not."""
        from nbfilter.mail.addresses import as_copied, is_public_suffix

        name = as_copied(text)
        rest, _, last = name.rpartition(".")
        is_domain = rest and "@" not in name and (last in _PRIVATE or is_public_suffix(f"@{last}"))
        return f"@{name}" if is_domain else self.user(name)


class SyncSettings(Section, frozen=True):
    sources: tuple[str, ...] = ()
    """`dovecot:`, trees of Maildirs and IMAP URLs, for when the command names none."""
    users: tuple[str, ...] = ()
    """A source with `{user}` in it stands for one source for each of these."""
    password_file: str = ""
    ca_file: str = ""
    """By default the system's authorities."""

    def __post_init__(self) -> None:
        if any(re.match(r"\w+://[^/@]*:.*@", source) for source in self.sources):
            raise ValueError("take the password out of the URL and put it in password_file")
        if not self.users and any("{user}" in source for source in self.sources):
            raise ValueError("a source has {user} in it, so list the users in users")
        each = (
            source.replace("{user}", quote(user, safe="@") if "://" in source else user)
            for source in self.sources
            for user in self.users or [""]
        )
        force_setattr(self, "sources", tuple(dict.fromkeys(each)))


def unaddressed(owner: str) -> str | None:
    """Why a list entry may not apply. No error, as spamc and `filter` may name bare logins."""
    if owner and "@" not in owner:
        return (
            f"mail comes to addresses, so an entry for {owner!r} may never apply; "
            "write a user as bob@example.com, and a domain as @example.com"
        )
    return None
