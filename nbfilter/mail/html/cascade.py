"""Which declarations apply to which element, and the look that they add up to."""

import math
import re
from collections.abc import Mapping
from typing import cast

import msgspec
from turbohtml import Doctype, Document, Element, Node, XPath

from nbfilter.mail.html import attributes, css, generated, screens, sheets, tags
from nbfilter.mail.html.budget import Budget, css_steps
from nbfilter.mail.html.look import Look
from nbfilter.mail.html.sheets import Rule, Selector

_COUNT = XPath("count(descendant::*)")
_CLASSES, _IDS = XPath("descendant::*/@class"), XPath("descendant::*/@id")
_VARIABLE = re.compile(r"var\( ?(--[^ ,()]+) ?(?:,([^()]*(?:\([^()]*\))?) ?)?\)")
_MAX_VARIABLE_DEPTH = 4
_GENERATED = ("before", "after")
_GENERATES = re.compile(":(?i:before|after)").search
_WITHOUT_GENERATED = frozenset(("br", "input", "iframe", "select", "textarea"))
_MAY_DISPLAY = re.compile(r"display|all|\\").search
_POSITIONED = re.compile("absolute|fixed")

Step = tuple[Look, bool]
"""The look inside an element, and whether the element parts the words around it."""

_Match = tuple[Selector, list[Element], str, tuple[str, ...]]
"""With the elements that it selects, and the declarations and the layer of its rule."""


class Cascade:
    """A page's styles, worked out only as far as they are asked for."""

    def __init__(self, document: Document, source_bytes: int, budget: Budget) -> None:
        self.document, self.budget = document, budget
        self._size = int(cast(float, _COUNT(document)))
        budget.spend(2 * self._size + source_bytes // 20)
        doctype = next((node for node in document if type(node) is Doctype), None)
        self._quirks = doctype is None or bool(doctype.public_id and not doctype.system_id)
        self.steps = _Steps(self._quirks, budget)
        self._in_full: dict[Element, str] | None = None
        self.widgets = list(document.iter_elements(("input", "iframe")))
        self._selected: dict[str, list[Element]] = {}
        self._layers: dict[tuple[str, ...], int] = {}
        self._boxes: dict[tuple[Element, str], Element] = {}
        self._in_force: list[Rule] = []
        self._pseudo_elements: tuple[str, ...] = ("", "first-line")
        rules = self._read_sheets()
        selectors = "".join([rule.selectors for rule in rules])
        budget.spend_on_attributes(document, source_bytes, 10 + sum(map(selectors.count, ".#[")))
        self._rules = rules and self._that_may_apply(rules)
        self._by_attributes = attributes.declared(document, self._quirks, budget)
        self.declared = self._by_attributes
        """The essence of each element's style on the present screen, but for its `style`."""
        if _GENERATES(selectors) and any(
            generated.content(it.declarations) for it in self._rules if _GENERATES(it.selectors)
        ):
            self._generate()

    def _read_sheets(self) -> list[Rule]:
        rules: list[Rule] = []
        for text in map(sheets.of_element, self.document.iter_elements("style")):
            self.budget.spend(len(text) // 8 + 4 * (text.count("{") + text.count("}")))
            self.budget.spend(2 * text.count(","))
            rules += sheets.RULES[text]
        for layer in [rule.layer for rule in rules if rule.layer]:
            self.budget.spend(5 * len(layer))
            for depth in range(len(layer)):
                self._layers.setdefault(layer[: depth + 1], len(self._layers))
        return rules

    def _that_may_apply(self, rules: list[Rule]) -> list[Rule]:
        """Most rules of a template ask for a class or an id that the page does not have."""
        values = cast(list[str], _CLASSES(self.document)) + cast(list[str], _IDS(self.document))
        names = {"", *" ".join(set(values)).lower().split()}
        rules = [rule for rule in rules if not names.isdisjoint(rule.keys)]
        if queries := {query for rule in rules for query in rule.media}:
            self.budget.spend(sum(15 + 30 * query.count("(") + len(query) for query in queries))
        return rules

    def _generate(self) -> None:
        """Adds `::before` and `::after` to the tree as elements."""
        self._pseudo_elements += _GENERATED
        for rule in self._rules:  # While selectors still see the page as it was written.
            self._match(rule)
        for screen in (screens.DESKTOP, *screens.PHONES):
            self._apply(_in_force(self._rules, screen), in_full=True)

    def is_displayed(self, element: Element) -> bool:
        """Whether a style brings out an element such as `title`, which is not drawn by itself."""
        if not self._essence_of(element):
            return False
        style = self.style_of(element)
        display = style.get("display", "contents" if "all" in style else "none")
        return display != "none" and element.namespace.value == "html"

    def step(self, outer: Look, element: Element) -> Step:
        """By the essence of its style or, where that is incomplete, by all its declarations."""
        step = self.steps[outer, element.tag, self._essence_of(element)]
        return step or cast(Step, self.steps[outer, element.tag, self._text_of(element)])

    def style_of(self, element: Element) -> css.Style:
        return self.steps.style(self._text_of(element))

    def positioned(self) -> list[Element]:
        """The elements that may be out of the flow."""
        found = self.document.select("[style*=absolute i],[style*=fixed i]")
        return found + [it for it, text in self.declared.items() if _POSITIONED.search(text)]

    def turn_to(self, screen: Mapping[str, bool], removed: set[Node] | None = None) -> bool:
        """False if the screen changes nothing, or cannot display any of the `removed` elements."""
        rules = _in_force(self._rules, screen)
        if rules == self._in_force or (removed and not self._may_display(rules, removed)):
            return False
        self.declared, self._in_force, self._in_full = self._apply(rules), rules, None
        return True

    def _may_display(self, rules: list[Rule], elements: set[Node]) -> bool:
        changed = {*rules}.symmetric_difference(self._in_force)
        for rule in filter(changed.__contains__, self._rules):
            if "--" in (essence := css.ESSENCES[rule.declarations]):
                return True
            if _MAY_DISPLAY(essence) and any(
                selector.pseudo or not elements.isdisjoint(found)
                for selector, found in self._match(rule)
            ):
                return True
        return False

    def _essence_of(self, element: Element) -> str:
        return self.declared.get(element, "") + css.ESSENCES[element.attr("style") or ""]

    def _text_of(self, element: Element) -> str:
        if self._in_full is None:
            self._in_full = self._apply(self._in_force, in_full=True)
        text = f"{self._in_full.get(element, '')};{css.defused(element.attr('style') or '')}"
        self.budget.spend(2 + len(text) // 50)
        return text.lower()

    def _apply(self, rules: list[Rule], in_full: bool = False) -> dict[Element, str]:
        found = self._by_attributes.copy()
        matched = [
            (selector, elements, text, rule.layer)
            for rule in rules
            if (text := ";" + rule.declarations if in_full else css.ESSENCES[rule.declarations])
            for selector, elements in self._match(rule)
        ]
        matched.sort(key=lambda match: match[0].specificity)
        for selector, elements, text, _ in self._in_layers(matched) if self._layers else matched:
            self.budget.spend(1 + len(elements) * (30 + len(text)) // 100)
            if selector.pseudo in _GENERATED:
                elements = [self._box(element, selector.pseudo) for element in elements]
            elif selector.pseudo:
                text = css.of_first_line(text)
            for element in elements:
                found[element] = found.get(element, "") + text
        for (element, _), box in self._boxes.items():
            if in_full and box in found and not box.text and element.tag not in _WITHOUT_GENERATED:
                self.budget.spend(15 + len(found[box]))
                box.text = text = generated.content(found[box], element)
                self.budget.spend(len(text) // 10)
        return found

    def _in_layers(self, matched: list[_Match]) -> list[_Match]:
        """Later layers win, and rules outside any. For `!important` the order is reversed."""

        def rank(match: _Match) -> list[float]:
            return [*(self._layers[match[3][: n + 1]] for n in range(len(match[3]))), math.inf]

        important = []
        self.budget.spend(sum(5 + len(match[2]) // 10 for match in matched))
        for selector, elements, declarations, layer in sorted(matched, key=rank, reverse=True):
            if text := ";".join([one for one in declarations.split(";") if "!" in one]):
                important.append((selector, elements, ";" + text, layer))
        return sorted(matched, key=rank) + important

    def _box(self, element: Element, pseudo: str) -> Element:
        if (element, pseudo) not in self._boxes:
            self.budget.spend(10)
            self._boxes[element, pseudo] = box = Element("span")
            element.insert(0 if pseudo == "before" else len(element), box)
        return self._boxes[element, pseudo]

    def _match(self, rule: Rule) -> list[tuple[Selector, list[Element]]]:
        found = []
        self.budget.spend(2 + 3 * rule.selectors.count(",") + len(rule.selectors) // 10)
        for selector in sheets.SELECTORS[rule.selectors]:
            if selector.pseudo in self._pseudo_elements:
                if (elements := self._selected.get(selector.text)) is None:
                    self.budget.spend(10 + selector.passes * self._size // 100)
                    elements = self._selected[selector.text] = self.document.select(selector.text)
                    self.budget.spend(len(elements) // 10)
                if elements:
                    found.append((selector, elements))
        return found


class _Steps(dict[tuple[Look, str, str], Step | None]):
    """By the look outside an element, its tag and its style's essence. Each is paid for once."""

    def __init__(self, quirks: bool, budget: Budget) -> None:
        self._styles, self._budget = css.STYLES[quirks], budget
        self._paid_for: dict[str, css.Style] = {}

    def style(self, text: str) -> css.Style:
        if (style := self._paid_for.get(text)) is None:
            self._budget.spend(css_steps(text))
            self._paid_for[text] = style = self._styles[text]
        return style

    def __missing__(self, key: tuple[Look, str, str]) -> Step | None:
        outer, tag, text = key
        if css.INCOMPLETE in text and ("--" in text or self.style(text).get("display") != "none"):
            return None
        self._budget.spend(10 + len(text) // 10)
        if "--" in text:
            outer, text = self._with_variables(outer, text)
        look = outer.inside(tag, style := self.style(text))
        # Boxes within a line part words only if they are padded, so their tag is the better guess.
        if "inline-" in (display := style.get("display", "inline-block")):
            is_block = tag in tags.BLOCKS
        else:
            is_block = display not in ("inline", "contents") or tag == "br"
        self[key] = step = look, is_block and not look.removed
        return step

    def _with_variables(self, outer: Look, text: str) -> tuple[Look, str]:
        own = {n: it for n, it in self.style(text).items() if n[:2] == "--"}
        variables = {**outer.variables, **own}
        self._budget.spend(20 + len(variables) // 10)

        def value_of(use: re.Match[str]) -> str:
            value = variables.get(use[1]) or use[2] or "unset"
            self._budget.spend(css_steps(value))
            return value

        for _ in range(_MAX_VARIABLE_DEPTH):
            self._budget.spend(len(text) // 10)
            text, count = _VARIABLE.subn(value_of, text)
            if not count:
                break
        return msgspec.structs.replace(outer, variables=variables), text


def _in_force(rules: list[Rule], screen: Mapping[str, bool]) -> list[Rule]:
    return [rule for rule in rules if not rule.media or all(map(screen.__getitem__, rule.media))]
