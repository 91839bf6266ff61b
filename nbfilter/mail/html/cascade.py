"""Which declarations apply to which element, and the look that they add up to."""

import re
from functools import partial
from typing import NamedTuple, cast

import msgspec
from turbohtml import Doctype, Document, Element
from turbohtml.convert import css_specificity

from nbfilter.mail.html import css, units
from nbfilter.mail.html.budget import Budget, css_steps, selector_passes
from nbfilter.mail.html.look import BLOCKS, Look
from nbfilter.mail.html.memo import Memo


class Screen(NamedTuple):
    width: int
    height: int
    scheme: str


# Text is hidden only if none of these shows it, so responsive mail hides nothing.
SCREENS = (Screen(1024, 800, "light"), Screen(375, 800, "light"), Screen(375, 800, "dark"))

_SVG_PROPERTIES = ("display", "visibility", "opacity", "font-size")
_PAINTED = frozenset(("body", "table", "thead", "tbody", "tfoot", "tr", "td", "th", "marquee"))
_DRAWN = frozenset(("g", "text", "tspan"))
_DEFAULTS = {
    **dict.fromkeys(("button", "select", "textarea"), "font-size:13px;color:#000;background:#eee;"),
    "dialog": "display:none;",
    "details": "visibility:hidden;",
    "summary": "visibility:visible;",
    # Its text is painted by `fill`, over shapes.
    "svg": "background-image:url();text-fill-color:#000;",
}
_STYLED_BY_NATURE = frozenset(("a", "font", "table", "body", *_DRAWN, *_DEFAULTS))
_VARIABLE = re.compile(r"var\( ?(--[^ ,()]+) ?(?:,([^()]*(?:\([^()]*\))?) ?)?\)")
_MAX_VARIABLE_DEPTH = 4
_SELECTOR = re.compile(r"""(?:[^,(\[]|\((?:[^()]|\([^()]*\))*\)?|\[[^\]]*\]?)+""")
_PSEUDO_ELEMENT = re.compile(r"::|:(?:before|after|first-l)", re.I)
_FEATURE = re.compile(r"\(([^()]*)\)")
_RANGE = re.compile(r"(?:(min|max)-)?(?:device-)?(width|height) ?(:|[<>]=?) ?(.+)")

Step = tuple[Look, bool]
"""The look inside an element, and whether the element parts the words around it."""

_Match = tuple[tuple[int, int, int], list[Element]]
"""A selector's specificity, and the elements that it selects."""


class Cascade:
    """A page's styles, worked out only as far as they are asked for."""

    def __init__(self, document: Document, source_bytes: int, budget: Budget) -> None:
        self.document, self.budget = document, budget
        self._size = int(cast(float, document.xpath("count(//*)")))
        budget.spend(2 * self._size)
        doctype = next((node for node in document if type(node) is Doctype), None)
        self.quirks = doctype is None or bool(doctype.public_id and not doctype.system_id)
        self._styles = css.STYLES[self.quirks]
        self._all_rules: list[css.Rule] = []
        for sheet in document.select("style"):
            if (sheet.attr("type") or "text/css").lower() == "text/css":
                text, media = sheet.text, sheet.attr("media")
                budget.spend(len(text) // 4 + 5 * (text.count("{") + text.count("}")))
                is_limited = media and media not in ("all", "screen")
                self._all_rules += css.RULES[f"@media {media}{{{text}" if is_limited else text]
        selectors = "".join([rule.selectors for rule in self._all_rules])
        budget.spend_on_attributes(document, source_bytes, 6 + sum(map(selectors.count, ".#[")))
        self._matches: dict[str, list[_Match]] = {}
        self._steps: dict[tuple[Look, str, str], Step] = {}
        self._rules: list[css.Rule] = []
        self._declared: dict[Element, str] = {}
        self._color_values: set[str] = set()
        self._by_attributes = {
            element: self._from_attributes(element)
            for element in document.select("[hidden],[popover],[bgcolor],[background]")
        }
        self._link_color: str | None = None
        self.turn_to(SCREENS[0])

    def turn_to(self, screen: Screen) -> bool:
        """Whether the rules in force have changed."""
        rules = self._all_rules
        if queries := {query for rule in rules for query in rule.media}:
            self.budget.spend(css_steps(";".join(queries)))
            unmet = {query for query in queries if not _HOLDS[screen][query]}
            rules = [rule for rule in rules if unmet.isdisjoint(rule.media)]
        has_changed = rules != self._rules
        self._rules = rules
        if has_changed or not rules:
            self._declared = self._apply_rules()
        return has_changed

    def step(self, outer: Look, element: Element, tag: str) -> Step | None:
        """None for an element without any style."""
        # All in one text, the weakest first.
        text = element.attr("style") or ""
        if self._declared and element in self._declared:
            text = self._declared[element] + text
        if tag in _STYLED_BY_NATURE:
            text = self._by_nature(element, tag) + text
        if not text:
            return None
        key = outer, tag, text
        if (step := self._steps.get(key)) is None:
            essence, steps = _ESSENCES[text]
            self.budget.spend(steps)
            if "--" in essence:
                step = self._step_with_variables(outer, tag, essence)
            else:
                step = _step(outer, tag, self._styles[essence])
            self._steps[key] = step
        return step

    def _step_with_variables(self, outer: Look, tag: str, essence: str) -> Step:
        own = {name: value for name, value in self._styles[essence].items() if name[:2] == "--"}
        variables = {**outer.variables, **own}
        outer = msgspec.structs.replace(outer, variables=variables)
        self.budget.spend(20 + len(variables) // 10)
        return _step(outer, tag, self._styles[self._substitute(essence, variables)])

    def _substitute(self, declarations: str, variables: dict[str, str]) -> str:
        def value_of(use: re.Match[str]) -> str:
            value = variables.get(use[1]) or use[2] or "unset"
            self.budget.spend(css_steps(value))
            return value

        for _ in range(_MAX_VARIABLE_DEPTH):
            self.budget.spend(len(declarations) // 10)
            declarations, count = _VARIABLE.subn(value_of, declarations)
            if not count:
                break
        return declarations

    def _apply_rules(self) -> dict[Element, str]:
        found = self._by_attributes.copy()
        matched = [
            (*match, rule.declarations + ";")
            for rule in self._rules
            for match in self._match(rule.selectors)
        ]
        for _, elements, declarations in sorted(matched, key=lambda match: match[0]):
            self.budget.spend(len(elements) * (1 + len(declarations) // 100))
            for element in elements:
                found[element] = found.get(element, "") + declarations
        return found

    def _match(self, selectors: str) -> list[_Match]:
        if (found := self._matches.get(selectors)) is None:
            self.budget.spend(5 + 5 * selectors.count(","))
            found = []
            try:
                for one, passes in _SELECTORS[selectors]:
                    self.budget.spend(passes * self._size // 100)
                    if one and (elements := self.document.select(one)):
                        self.budget.spend(len(elements) // 10)
                        found.append((_SPECIFICITIES[one], elements))
            except ValueError:  # As in a browser, one bad selector drops its whole rule.
                found = []
            self._matches[selectors] = found
        return found

    def _from_attributes(self, element: Element) -> str:
        text = ""
        if element.tag in _PAINTED:
            text = self._color(element, "bgcolor", "background-color")
            if element.attr("background"):
                text += "background-image:url();"
        is_hidden = element.attr("hidden") is not None or element.attr("popover") is not None
        return text + "display:none;" if is_hidden else text

    def _by_nature(self, element: Element, tag: str) -> str:
        """What a browser's own sheet sets, and the attributes that only one tag has."""
        if tag == "table":
            return f"font-size:medium;color:{css.BODY_COLOR};" if self.quirks else ""
        if tag == "body":
            return self._color(element, "text")
        if tag == "font":
            resized = (element.attr("size") or "")[-1:].isdigit()  # To 10 pixels at the least.
            return self._color(element, "color") + ("font-size:medium;" if resized else "")
        if tag == "a":
            if self._link_color is None:
                body = self.document.select_one("body")
                self._link_color = "color:#00e;" + (self._color(body, "link") if body else "")
            return "" if element.attr("href") is None else self._link_color
        if tag in _DRAWN:
            return _svg_style(element)
        if tag in ("details", "dialog") and element.attr("open") is not None:
            return ""
        return _DEFAULTS[tag]

    def _color(self, element: Element, attribute: str, name: str = "color") -> str:
        if not (value := element.attr(attribute)):
            return ""
        if value not in self._color_values:
            self._color_values.add(value)
            self.budget.spend(40)
        return f"{name}:{units.ATTRIBUTE_COLORS[value]};"


def _step(outer: Look, tag: str, style: css.Style) -> Step:
    look = outer.inside(tag, style)
    # Boxes within a line part words only if they are padded, so their tag is the better guess.
    display = style.get("display", "inline-block")
    is_block = tag in BLOCKS if "inline-" in display else display not in ("inline", "contents")
    return look, (is_block or tag == "br") and not look.removed


def _essence(text: str) -> tuple[str, int]:
    """With the steps that it takes to find and to parse."""
    essence = css.essence(text)
    return essence, len(text) // 4 + css_steps(essence)


def _selectors(text: str) -> list[tuple[str, int]]:
    """Each of a list, with its passes. That of a pseudo-element is empty: it selects no text."""
    return [
        ("" if _PSEUDO_ELEMENT.search(one) else one, selector_passes(one))
        for one in (_SELECTOR.findall(text) if "," in text else [text])
    ]


def _svg_style(element: Element) -> str:
    values = ((name, element.attr(name) or "") for name in _SVG_PROPERTIES)
    text = "".join(f"{name}:{value};" for name, value in values if re.fullmatch(r"[\w.%]+", value))
    # A drawing is scaled to its box, so only a size of nothing is known to be too small.
    return re.sub(r"font-size:(?!0[a-z]*;)[^;]*", "font-size:medium", text)


def _holds(queries: str, screen: Screen) -> bool:
    """Whether any of a list of media queries describes the screen."""
    for query in " ".join(queries.split()).split(","):
        words = set(_FEATURE.sub(" ", query).split())
        features = [_has(feature.strip(), screen) for feature in _FEATURE.findall(query)]
        holds = words <= {"only", "not", "and", "or", "screen", "all"} and (
            any(features) if "or" in words else all(features)
        )
        if holds != ("not" in words):
            return True
    return False


def _has(feature: str, screen: Screen) -> bool:
    if feature.startswith("prefers-color-scheme"):
        return feature.endswith(screen.scheme)
    if feature.startswith("orientation"):
        return feature.endswith("portrait") == (screen.width <= screen.height)
    if not (found := _RANGE.fullmatch(feature)):
        return feature in ("color", "width", "height") or feature.startswith("-webkit-min-")
    if not (bound := units.length(found[4], quirks=False)):
        return False
    excess = (screen.width if found[2] == "width" else screen.height) - bound.given(16)
    if found[1] == "min" or found[3][0] == ">":
        return excess >= 0
    return excess <= 0 if found[1] == "max" or found[3][0] == "<" else excess == 0


_ESSENCES = Memo(_essence)
_SELECTORS = Memo(_selectors)
_SPECIFICITIES: Memo[tuple[int, int, int]] = Memo(lambda one: css_specificity(one)[0])
_HOLDS = {screen: Memo(partial(_holds, screen=screen)) for screen in SCREENS}
