"""The features of stored messages, drawn from their excerpts once and then kept at hand."""

from collections.abc import Iterable, Iterator

import numpy as np

from nbfilter.batches import SpillFile, batched
from nbfilter.bayes.state import SLOT_BITS, Slots
from nbfilter.features import hashing
from nbfilter.features.fingerprint import fingerprint
from nbfilter.features.leftovers import Leftovers
from nbfilter.store.ledger import Ledger, Message, Summary
from nbfilter.values import Excerpt

# Sorted slots take half the room as their low 16 bits, after the length of each run of high bits.
_RUNS = np.arange(0, (1 << SLOT_BITS) + 1, 1 << 16, dtype=np.uint32)


def with_slots(
    ledger: Ledger, summary: Summary, messages: Iterable[Message], damaged: list[Message]
) -> Iterator[tuple[Message, Excerpt, Slots]]:
    """Messages whose excerpts cannot be read are added to `damaged` instead."""
    strip = Leftovers.load(summary.leftovers).strip
    for batch in batched(messages, hashing.BATCH):
        read = list(zip(batch, ledger.excerpts(message.id for message in batch), strict=True))
        damaged += [message for message, excerpt in read if not excerpt]
        if whole := [(message, excerpt) for message, excerpt in read if excerpt]:
            features = hashing.extract(
                [strip(excerpt) for _, excerpt in whole], summary.authserv_ids
            )
            for (message, excerpt), slots in zip(whole, features.split(), strict=True):
                yield message, excerpt, slots


class SlotCache:
    def __init__(self, ledger: Ledger, summary: Summary, spill: SpillFile) -> None:
        self.damaged: list[Message] = []
        self._ledger = ledger
        self._summary = summary
        self._spill = spill
        self._places: dict[int, int] = {}

    def load(self, messages: Iterable[Message], fingerprints: bool = False) -> None:
        """With `fingerprints`, those are drawn anew too."""
        missing = (message for message in messages if message.id not in self._places)
        for message, excerpt, slots in with_slots(
            self._ledger, self._summary, missing, self.damaged
        ):
            if fingerprints:
                message.fingerprint = fingerprint(excerpt)
            ends = slots.searchsorted(_RUNS)
            packed = np.concatenate(
                (ends[1:] - ends[:-1], slots), dtype=np.uint16, casting="unsafe"
            )
            self._places[message.id] = self._spill.put(packed.tobytes())

    def __contains__(self, message: Message) -> bool:
        return message.id in self._places

    def __getitem__(self, message: Message) -> Slots:
        packed = np.frombuffer(self._spill.get(self._places[message.id]), np.uint16)
        runs = len(_RUNS) - 1
        slots: Slots = np.repeat(_RUNS[:runs], packed[:runs])
        slots |= packed[runs:]
        return slots
