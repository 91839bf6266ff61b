"""Rules, which add points when a header contains a text."""

from collections.abc import Sequence

from nbfilter.decision.settings import Rule
from nbfilter.mail.headers import FieldFinder, decode_value, header_of
from nbfilter.values import Step

# The site's own are on top, so a sender cannot push them out with more of the same name.
_MAX_FIELDS_OF_A_NAME = 20


class Rules:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = [
            (
                rule.header.lower().encode(),
                " ".join(rule.contains.split()).casefold(),
                Step("rule", f"{rule.header} contains {rule.contains}", rule.points),
            )
            for rule in rules
        ]
        self._finder = FieldFinder({rule.header.lower() for rule in rules}) if rules else None

    def steps(self, raw: bytes) -> list[Step]:
        """Each rule counts once, however many fields match."""
        if not self._finder:
            return []
        fields: dict[bytes, list[str]] = {}
        for name, value in self._finder.find_all(header_of(raw)):
            if len(texts := fields.setdefault(name, [])) < _MAX_FIELDS_OF_A_NAME:
                texts.append(decode_value(value).decode(errors="replace").casefold())
        return [
            step
            for name, wanted, step in self._rules
            if any(wanted in text for text in fields.get(name, ()))
        ]
