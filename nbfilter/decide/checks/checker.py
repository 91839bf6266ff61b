"""All that the daemon asks DNS about one message."""

from collections.abc import Callable, Sequence
from ipaddress import ip_network

from nbfilter.decide.checks import client, dnslists
from nbfilter.decide.checks.resolver import Lookups, Resolver
from nbfilter.decide.checks.sender import SenderCheck
from nbfilter.decide.checks.settings import DnsList, Outcome
from nbfilter.mail.authentication import NO_CLIENT, own_words
from nbfilter.mail.headers import FieldFinder
from nbfilter.values import Envelope, Excerpt, Step

_FINDER = FieldFinder((*client.FIELDS, "dkim-signature"))


class Checker:
    def __init__(
        self,
        dns: str,
        gateways: Sequence[str] = (),
        lists: Sequence[DnsList] = (),
        count: Callable[[Outcome], object] = lambda _: None,
    ) -> None:
        self._resolver = Resolver(dns, count)
        self._gateways = [ip_network(gateway) for gateway in gateways]
        self._lists = lists

    async def check(
        self, raw: bytes, excerpt: Excerpt, envelope: Envelope
    ) -> tuple[tuple[str, ...], list[Step]]:
        """The words on its sender, and its listings."""
        fields, lookups = _FINDER.find_all(raw), Lookups(self._resolver)
        trace = [field for field in fields if field[0] != b"dkim-signature"]
        peer = client.find_client(trace, envelope, self._gateways)
        sender = client.envelope_sender(raw, trace, envelope)
        asked = dnslists.start(self._lists, lookups, peer, sender, excerpt) if self._lists else []
        words = await SenderCheck(raw, fields, excerpt, lookups).words(peer, sender)
        if NO_CLIENT in words:  # If we saw it come in, as before another filter, that result stays.
            words = own_words(excerpt.checks) or words
        return words, await dnslists.listings(asked, lookups)
