"""The settings of the message log."""

from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from nbfilter.settings import Positive, Section
from nbfilter.values import Verdict

if TYPE_CHECKING:
    from nbfilter.messagelog.entry import Entry

Days = Annotated[int, msgspec.Meta(ge=0, le=3660)]


class LogSettings(Section, frozen=True):
    keep_text: Literal["none", "spam", "unsure", "all"] = "spam"
    """Of which mail the subject and the excerpt are kept. `unsure` includes spam."""
    days: Days = 30
    """0 turns the log off."""
    text_days: Days = 14
    max_megabytes: Positive = 2000
    """Half is for rows and half for text, so that a flood of spam cannot crowd out the rows."""

    def keeps_text_of(self, verdict: Verdict) -> bool:
        return self.text_days > 0 and self.keep_text in ("all", verdict, _INCLUDED_IN.get(verdict))

    def why_no_text(self, entry: "Entry") -> str:
        """With what to set, as an error has its remedy."""
        verdict = entry.verdict
        if entry.action == "leave":
            return "its sender had logged in, and such mail is not read"
        if self.keeps_text_of(verdict) or not self.text_days:
            return (
                f"its text was not kept, or is gone after {self.text_days} days; "
                "`text_days` and `keep_text` in `[log]` say what is kept"
            )
        needed = verdict if verdict in ("spam", "unsure") else "all"
        return (
            "its text was not kept; to keep that of such mail from now on, "
            f'set `keep_text = "{needed}"` in `[log]`'
        )


_INCLUDED_IN = {"spam": "unsure"}
