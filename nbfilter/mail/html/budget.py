"""The bound on the work that one message's HTML may cause."""

# The parser takes quadratic time on some nestings, so the tags that it is given are counted.
MAX_TAGS = 12_000
# A step is about a microsecond. They are counted, not timed, so that a message always reads alike.
MAX_STEPS = 120_000


class TooCostlyError(Exception):
    pass


class Budget:
    def __init__(self) -> None:
        self._tags, self._steps = MAX_TAGS, MAX_STEPS

    def spend_on_tags(self, tags: int) -> None:
        if tags > self._tags:
            raise TooCostlyError
        self._tags -= tags
        self.spend(50)

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise TooCostlyError

    def spend_on_css(self, text: str) -> None:
        self.spend(5 + len(text) // 5 + 10 * text.count("("))

    def spend_on_selectors(self, selectors: str, tags: int) -> None:
        passes = 1 + len(selectors) // 20 + selectors.count(",") + 30 * selectors.count("(")
        self.spend(passes * (2 + tags // 100))
