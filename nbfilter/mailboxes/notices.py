"""Why a mark or a list entry may not do what was meant, for the commands and the console."""

from nbfilter.values import Label, Result


def outranked(label: Label, now: Result) -> str | None:
    """`now` is what the message gets after the mark."""
    if now.verdict != label and now.reason in ("allowed", "blocked"):
        return f"its sender is {now.reason}, which outranks marks"
    return None


def unaddressed(owner: str) -> str | None:
    """It is no error, as spamc and `filter` may name users without a domain."""
    if owner and "@" not in owner:
        return (
            f"mail comes to addresses, so an entry for {owner!r} may never apply; "
            "write a user as bob@example.com, and a domain as @example.com"
        )
    return None
