"""All that scoring knows of the lessons. It is never changed, only replaced."""

from typing import NamedTuple

import msgspec
import numpy as np

from nbfilter.bayes.layout import SLOTS, Buffer
from nbfilter.bayes.standing import StandingView
from nbfilter.bayes.weights import Totals, Weights

_SIZE_BYTES = 8
# So that each table begins on a cache line.
_ALIGNMENT = 64
_TABLES = np.dtype(
    [("table", "<f2", (SLOTS, 2)), ("textbook", "<f2", SLOTS), ("foreign", bool, SLOTS)]
)


class Findings(msgspec.Struct, frozen=True):
    """What a fit has found besides the weights."""

    lessons: tuple[int, int] = (0, 0)
    """Ham and spam, with the copies that the weights leave out."""
    settled_lessons: tuple[int, int] = (0, 0)
    leftovers: bytes = b""
    """What was stripped from the lessons before their features were drawn."""
    telltales: tuple[str, ...] = ()
    standing: StandingView = StandingView()
    bounce_wording: bytes = b""


class Snapshot(NamedTuple):
    findings: Findings
    weights: Weights
    settled: Weights
    """Without users' fresh votes. Where there are none, it is `weights` itself."""

    @staticmethod
    def load(buffer: Buffer) -> "Snapshot":
        """Copies nothing, so processes that map one file share the tables."""
        view = memoryview(buffer)
        end = _SIZE_BYTES + int.from_bytes(view[:_SIZE_BYTES])
        findings, totals = msgspec.json.decode(
            view[_SIZE_BYTES:end], type=tuple[Findings, list[Totals]]
        )
        tables = np.frombuffer(view[end:], _TABLES)
        fits = [
            Weights(own, *(tables[name][number] for name in Weights._fields[1:]))
            for number, own in enumerate(totals)
        ]
        return Snapshot(findings, fits[0], fits[-1])

    def dump(self) -> bytes:
        fits = [self.weights] if self.settled is self.weights else [self.weights, self.settled]
        head = msgspec.json.encode((self.findings, [fit.totals for fit in fits]))
        head += b" " * (-(_SIZE_BYTES + len(head)) % _ALIGNMENT)
        tables = (table.data for fit in fits for table in fit[1:])
        return b"".join((len(head).to_bytes(_SIZE_BYTES), head, *tables))
