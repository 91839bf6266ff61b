"""The walk through a page that sorts its text into what is seen and what is hidden."""

from collections.abc import Iterable
from typing import cast

from turbohtml import Element, Node, Text

from nbfilter.mail.html import screens
from nbfilter.mail.html.backdrops import MAX_BACKDROPS, Backdrops
from nbfilter.mail.html.cascade import Cascade
from nbfilter.mail.html.css import ESSENCES
from nbfilter.mail.html.look import Look
from nbfilter.mail.html.tags import BLOCKS, DISPLAYABLE, NO_TEXT

_BLANK = Look()
_SPECIAL = NO_TEXT | {"td", "tr"}


class Walk:
    """Reads the page as a desktop shows it. Only what is hidden there is looked at again."""

    def __init__(self, cascade: Cascade) -> None:
        self.pieces: list[str] = []
        self.hidden: list[Node] = []
        self.links: list[tuple[Element, int, int]] = []
        """Each with where its text starts and ends in `pieces`."""
        self._cascade = cascade
        self._removed: set[Node] = set()
        self._has_faint_text = False
        self._is_past_first_line = False
        self._past_first_line: dict[Node, bool] = {}

    def run(self) -> None:
        self._cascade.turn_to(screens.DESKTOP)
        self._visit(self._cascade.document, blank := _BLANK)
        if self._has_faint_text and (blank := self._with_underlays()) is not _BLANK:
            self._look_again(blank)
        for screen in screens.PHONES:
            removed = self._removed if self._removed.issuperset(self.hidden) else None
            if self.hidden and self._cascade.turn_to(screen, removed):
                self._look_again(blank)

    def _visit(self, nodes: Iterable[Node], look: Look) -> None:
        pieces, declared, steps = self.pieces, self._cascade.declared, self._cascade.steps
        for node in nodes:
            if type(node) is Text:
                if look.shown:
                    pieces.append(node.data)
                else:
                    self._add_doubtful(node, look)
            elif type(node) is Element:
                if (tag := node.tag) in _SPECIAL:
                    if tag == "td" or tag == "tr":
                        if not any(node.stripped_strings):  # Many hold only a picture or a gap.
                            pieces.append(" ")
                            continue
                    elif tag not in DISPLAYABLE or not self._cascade.is_displayed(node):
                        continue
                essence = declared.get(node, "")
                if own := node.attr("style"):
                    essence += ESSENCES[own]
                if essence:
                    inner, is_block = steps[look, tag, essence] or self._cascade.step(look, node)
                else:
                    inner, is_block = look, tag in BLOCKS
                if is_block:
                    pieces.append(" ")
                    self._is_past_first_line = tag == "br"
                if inner.is_final:
                    if any(node.stripped_strings):
                        self.hidden.append(node)
                        if inner.removed and not look.removed:
                            self._removed.add(node)
                    pieces.append(" " * inner.takes_room)
                elif tag == "a":
                    start = len(pieces)
                    self._visit(node, inner)
                    self.links.append((node, start, len(pieces)))
                else:
                    self._visit(node, inner)
                if is_block:
                    pieces.append(" ")
                    self._is_past_first_line = True

    def _add_doubtful(self, text: Text, look: Look) -> None:
        # Later screens leave out the line breaks, so the first answer is kept.
        if (
            look.lines
            and look.lines[self._past_first_line.setdefault(text, self._is_past_first_line)]
        ):
            self.pieces.append(text.data)
            return
        if not text.data.isspace():
            self.hidden.append(text)
            self._has_faint_text |= look.takes_room and look.visible
        if look.takes_room:
            self.pieces.append(" ")

    def _look_again(self, blank: Look) -> None:
        before, self.hidden, self._removed = self.hidden, [], set()
        looks: dict[Node, Look] = {self._cascade.document: blank}
        for node in before:
            self._cascade.budget.spend(5)
            self.pieces.append(" ")
            self._visit([node], self._look_inside(cast(Element, node.parent), looks))

    def _with_underlays(self) -> Look:
        """The blank page, with what positioned boxes paint on it."""
        looks: dict[Node, Look] = {self._cascade.document: _BLANK}
        every: Backdrops = ()
        lowered: Backdrops = ()
        for element in self._cascade.positioned():
            self._cascade.budget.spend(10)
            style = self._cascade.style_of(element)
            paint = self._look_inside(element, looks).underlay(element.tag, style)
            every = tuple(dict.fromkeys(every + paint))[:MAX_BACKDROPS]
            if style.get("z-index", "").startswith("-"):  # Below even the text in the flow.
                lowered = tuple(dict.fromkeys(lowered + paint))[:MAX_BACKDROPS]
        return Look(underlays=every, backdrops=lowered) if every else _BLANK

    def _look_inside(self, element: Element, looks: dict[Node, Look]) -> Look:
        if (look := looks.get(element)) is None:
            look = self._look_inside(cast(Element, element.parent), looks)
            look = self._cascade.step(look, element)[0]
            looks[element] = look
        return look
