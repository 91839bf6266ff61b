"""Which declarations apply to which element, and the look that they add up to."""

import math
import re
from functools import partial
from typing import NamedTuple, cast

import msgspec
from turbohtml import Doctype, Document, Element, Namespace
from turbohtml.convert import css_specificity

from nbfilter.mail.html import css, generated, units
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
    **dict.fromkeys(("input", "iframe"), "font-size:13px;color:#000;overflow:clip;float:left;"),
    "dialog": "display:none;",
    "details": "visibility:hidden;",
    "summary": "visibility:visible;",
    # Its text is painted by `fill`, over shapes.
    "svg": "background-image:url();text-fill-color:#000;",
}
_STYLED_BY_NATURE = frozenset(("a", "font", "table", "body", *_DRAWN, *_DEFAULTS))
_VARIABLE = re.compile(r"var\( ?(--[^ ,()]+) ?(?:,([^()]*(?:\([^()]*\))?) ?)?\)")
_MAX_VARIABLE_DEPTH = 4
_PSEUDO_ELEMENT = re.compile(r"(?:::|:(?=before|after|first-l))(.*)", re.I | re.S)
_GENERATED = ("before", "after")
_HAS_GENERATED = re.compile(":(?i:before|after)")
_WITHOUT_GENERATED = frozenset(("br", "input", "iframe", "select", "textarea"))
_POSITIONED = re.compile("absolute|fixed", re.I)
_FEATURE = re.compile(r"\(([^()]*)\)")
_RANGE = re.compile(r"(?:(min|max)-)?(?:device-)?(width|height) ?(:|[<>]=?) ?(.+)")

Step = tuple[Look, bool]
"""The look inside an element, and whether the element parts the words around it."""

_Match = tuple[tuple[int, int, int], list[Element], str]
"""A selector's specificity, the elements that it selects, and its pseudo-element if any."""
_Applied = tuple[tuple[int, int, int], list[Element], str, css.Rule]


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
        self.widgets: list[Element] = []
        """Those whose text is in an attribute."""
        is_dark = False
        for element in document.select("style,meta,input,iframe"):
            if (tag := element.tag) == "meta":
                if (element.attr("name") or "").lower() == "color-scheme":
                    is_dark |= "dark" in (element.attr("content") or "").lower()
            elif tag != "style":
                self.widgets.append(element)
            elif (element.attr("type") or "text/css").lower() == "text/css":
                text, media = element.text, element.attr("media")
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
        if is_dark and (root := document.root):
            self._by_attributes[root] = "color-scheme:dark;" + self._by_attributes.get(root, "")
        self._own_styles: dict[str, css.Style] = {}
        self._link_color: str | None = None
        self._layers: dict[tuple[str, ...], int] = {}
        for layer in [rule.layer for rule in self._all_rules if rule.layer]:
            budget.spend(5 * len(layer))
            for depth in range(len(layer)):
                self._layers.setdefault(layer[: depth + 1], len(self._layers))
        self._boxes: dict[tuple[Element, str], Element] = {}
        self._pseudo_elements: tuple[str, ...] = ("", "first-line")
        if _HAS_GENERATED.search(selectors):
            self._generate()
        self.turn_to(SCREENS[0])

    def _generate(self) -> None:
        """Adds `::before` and `::after` to the tree as elements, if any of them has words."""
        rules = (rule for rule in self._all_rules if _HAS_GENERATED.search(rule.selectors))
        if any(generated.content(rule.declarations) for rule in rules):
            self._pseudo_elements += _GENERATED
            for rule in self._all_rules:  # While selectors still see the page as it was written.
                self._match(rule.selectors)
            for screen in SCREENS:
                self.turn_to(screen)

    def is_displayed(self, element: Element) -> bool:
        """Whether a style brings out an element such as `title`, which is not drawn by itself."""
        text = self._declared.get(element, "") + (element.attr("style") or "")
        if not text or element.namespace is not Namespace.HTML:
            return False
        if "display" not in (text := text.lower()) and "all" not in text and "\\" not in text:
            return False
        style = self.style_of(element)
        return bool(style.get("display", "contents" if "all" in style else "none") != "none")

    def style_of(self, element: Element) -> css.Style:
        text = self._declared.get(element, "") + (element.attr("style") or "")
        if text not in self._own_styles:
            essence, steps = _ESSENCES[text]
            self.budget.spend(steps)
            self._own_styles[text] = self._styles[essence]
        return self._own_styles[text]

    def positioned(self) -> list[Element]:
        """The elements that may be out of the flow."""
        found = self.document.select("[style*=absolute i],[style*=fixed i]")
        if any(_POSITIONED.search(rule.declarations) for rule in self._rules):
            found += [
                element for element, text in self._declared.items() if _POSITIONED.search(text)
            ]
        return found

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
        matched = [(*match, rule) for rule in self._rules for match in self._match(rule.selectors)]
        matched.sort(key=lambda match: match[0])
        if self._layers:
            matched = self._in_layers(matched)
        for _, elements, pseudo, rule in matched:
            declarations = rule.declarations + ";"
            self.budget.spend(len(elements) * (1 + len(declarations) // 100))
            if pseudo in _GENERATED:
                elements = [self._box(element, pseudo) for element in elements]
            elif pseudo:
                declarations = css.of_first_line(declarations)
            for element in elements:
                found[element] = found.get(element, "") + declarations
        for (element, _), box in self._boxes.items():
            if box in found and not box.text and element.tag not in _WITHOUT_GENERATED:
                self.budget.spend(css_steps(found[box]) + len(found[box]) // 2)
                box.text = text = generated.content(found[box], element)
                self.budget.spend(len(text) // 10)
        return found

    def _in_layers(self, matched: list[_Applied]) -> list[_Applied]:
        """Later layers win, and rules outside any. For `!important` the order is reversed."""

        def rank(match: _Applied) -> list[float]:
            layer = match[3].layer
            return [*(self._layers[layer[: n + 1]] for n in range(len(layer))), math.inf]

        important = []
        self.budget.spend(sum(5 + len(match[3].declarations) // 10 for match in matched))
        for specificity, elements, pseudo, rule in sorted(matched, key=rank, reverse=True):
            if text := ";".join([one for one in rule.declarations.split(";") if "!" in one]):
                important.append((specificity, elements, pseudo, rule._replace(declarations=text)))
        return sorted(matched, key=rank) + important

    def _box(self, element: Element, pseudo: str) -> Element:
        if (element, pseudo) not in self._boxes:
            self.budget.spend(10)
            self._boxes[element, pseudo] = box = Element("span")
            if pseudo == "before":
                element.insert(0, box)
            else:
                element.append(box)
        return self._boxes[element, pseudo]

    def _match(self, selectors: str) -> list[_Match]:
        if (found := self._matches.get(selectors)) is None:
            self.budget.spend(5 + 5 * selectors.count(","))
            found = []
            try:
                for one, pseudo, passes in _SELECTORS[selectors]:
                    self.budget.spend(passes * self._size // 100)
                    is_wanted = one and pseudo in self._pseudo_elements
                    if is_wanted and (elements := self.document.select(one)):
                        self.budget.spend(len(elements) // 10)
                        found.append((_SPECIFICITIES[one], elements, pseudo))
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
        if tag == "iframe":
            sizes = ((name, element.attr(name) or "") for name in ("width", "height"))
            return _DEFAULTS[tag] + "".join(f"{n}:{it[:9]}px;" for n, it in sizes if it.isdigit())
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


def _selectors(text: str) -> list[tuple[str, str, int]]:
    """Each of a list, as the selector of an element, its pseudo-element and its passes."""
    found = []
    for one in css.selectors_of(text):
        element, pseudo, passes = one, "", selector_passes(one)
        if tail := _PSEUDO_ELEMENT.search(one):
            element, pseudo = one[: tail.start()], tail[1].strip().lower() or "?"
            if not element or element[-1] in " \t\n>+~":
                element += "*"
        found.append((element, pseudo, passes))
    return found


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
