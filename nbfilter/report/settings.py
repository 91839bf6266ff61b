"""The settings of evaluations and of scheduled reports."""

import re
from typing import Annotated

import msgspec

from nbfilter.settings import Section

Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Target = Annotated[float, msgspec.Meta(ge=1e-6, le=0.5)]

_ADDRESS = re.compile(r"[\w!#$%&'*+/=?^`{|}~.-]+(@[\w.-]+)?", re.ASCII)


class ReportSettings(Section, frozen=True):
    beta: Annotated[float, msgspec.Meta(gt=0, le=100)] = 0.5
    """Of F-beta. Under 1 it favours precision, as junking good mail is the worse error."""
    tag_fpr: Target = 0.001
    reject_fpr: Target = 0.0001
    """The false-positive rates that the threshold advice aims at."""
    min_precision: Fraction = 0
    min_recall: Fraction = 0

    # `report` alone
    folder: str = ""
    """Held-out mail. Without it the newest training in the ledger serves."""
    days: Annotated[int, msgspec.Meta(gt=0, le=3660)] = 7
    mail_to: tuple[str, ...] = ()
    mail_from: str = ""
    """By default the first recipient."""
    next_hop: str = ""
    """An SMTP server. By default the next hop of the first listener that relays."""

    def __post_init__(self) -> None:
        if self.folder and not self.folder.startswith("/"):
            raise ValueError("folder must be an absolute path")
        for address in (*self.mail_to, *filter(None, [self.mail_from])):
            if not _ADDRESS.fullmatch(address):
                raise ValueError(f"{address!r} is not a plain address such as root@example.org")
