"""Which declarations apply to which element, apart from those in its `style` attribute."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from turbohtml import Doctype, Document, Element
from turbohtml.convert import css_specificity

from nbfilter.mail.html import css, units
from nbfilter.mail.html.budget import Budget


class Screen(NamedTuple):
    width: int
    height: int
    scheme: str


# Text is hidden only if none of these shows it, so responsive mail hides nothing.
SCREENS = (Screen(1024, 800, "light"), Screen(375, 800, "light"), Screen(375, 800, "dark"))

_STYLED_BY_ATTRIBUTES = (
    "font,[bgcolor],[background],[hidden],[popover],body[text],svg,dialog:not([open]),"
    "details:not([open]),details:not([open])>summary"
)
_SVG_PROPERTIES = ("display", "visibility", "opacity", "font-size")
_PAINTED = frozenset(("body", "table", "thead", "tbody", "tfoot", "tr", "td", "th", "marquee"))
_SELECTOR = re.compile(r"""(?:[^,(\[]|\((?:[^()]|\([^()]*\))*\)?|\[[^\]]*\]?)+""")
_PSEUDO_ELEMENT = re.compile(r"::|:(?:before|after|first-l)", re.I)
_FEATURE = re.compile(r"\(([^()]*)\)")
_RANGE = re.compile(r"(?:(min|max)-)?(?:device-)?(width|height) ?(:|[<>]=?) ?(.+)")
_MAX_QUERY_CHARACTERS = 500


class Cascade:
    def __init__(self, document: Document, tags: int, budget: Budget) -> None:
        self._document, self._tags, self._budget = document, tags, budget
        doctype = next((node for node in document if isinstance(node, Doctype)), None)
        self.quirks = doctype is None or bool(doctype.public_id and not doctype.system_id)
        body = document.select_one("body")
        control = "font-size:13px;color:#000;background:#eee;"
        self.defaults = dict.fromkeys(("button", "select", "textarea"), control)
        """What a browser's own sheet sets, by tag."""
        self.defaults["a"] = f"color:{(body and _color(body, 'link')) or '#00e'};"
        if self.quirks:
            self.defaults["table"] = "font-size:medium;"
        self._attributes = dict(self._styles_of_attributes())
        self._rules = [
            rule
            for sheet in document.iter_elements("style")
            if (sheet.attr("type") or "text/css").lower() == "text/css"
            for rule in self._rules_of(sheet)
        ]
        self._matches: dict[str, list[tuple[tuple[int, int, int], list[Element]]]] = {}

    def rules_on(self, screen: Screen) -> list[css.Rule]:
        return [
            rule
            for rule in self._rules
            if all(_holds(query[:_MAX_QUERY_CHARACTERS], screen) for query in rule.media)
        ]

    def declarations(self, rules: list[css.Rule]) -> dict[Element, str]:
        """Each element's declarations as one text, the weakest first."""
        if not rules:
            return self._attributes
        found = defaultdict(str, self._attributes)
        matched = [(*match, rule.declarations) for rule in rules for match in self._match(rule)]
        for _, elements, declarations in sorted(matched, key=lambda match: match[0]):
            self._budget.spend(len(elements) * (1 + len(declarations) // 20))
            for element in elements:
                found[element] += declarations + ";"
        return found

    def _rules_of(self, sheet: Element) -> list[css.Rule]:
        text, media = sheet.text, sheet.attr("media")
        self._budget.spend_on_css(text)
        return list(css.rules(text, (media.lower(),) if media else ()))

    def _match(self, rule: css.Rule) -> list[tuple[tuple[int, int, int], list[Element]]]:
        if rule.selectors not in self._matches:
            try:
                self._matches[rule.selectors] = self._select(rule.selectors)
            except ValueError:  # As in a browser, one bad selector drops its whole rule.
                self._matches[rule.selectors] = []
        return self._matches[rule.selectors]

    def _select(self, selectors: str) -> list[tuple[tuple[int, int, int], list[Element]]]:
        self._budget.spend_on_selectors(selectors, self._tags)
        each = _SELECTOR.findall(selectors) if "," in selectors else [selectors]
        found = [
            (one, self._document.select(one)) for one in each if not _PSEUDO_ELEMENT.search(one)
        ]
        return [(css_specificity(one)[0], elements) for one, elements in found if elements]

    def _styles_of_attributes(self) -> list[tuple[Element, str]]:
        found = []
        for element in self._document.select(_STYLED_BY_ATTRIBUTES):
            tag, text = element.tag, ""
            if tag == "font":
                if color := _color(element, "color"):
                    text = f"color:{color};"
                if (element.attr("size") or "")[-1:].isdigit():  # The least is 10 pixels.
                    text += "font-size:medium;"
            elif tag in _PAINTED:
                if color := _color(element, "bgcolor"):
                    text = f"background-color:{color};"
                if element.attr("background"):
                    text += "background-image:url();"
                if tag == "body" and (color := _color(element, "text")):
                    text += f"color:{color};"
            elif tag == "svg":  # Its text is painted by `fill`, over shapes.
                text = "background-image:url();text-fill-color:#000;"
                self._budget.spend(self._tags // 20)
                drawn = element.select(",".join(f"[{name}]" for name in _SVG_PROPERTIES))
                self._budget.spend(len(drawn))
                found += [(inner, _svg_style(inner)) for inner in drawn]
            elif tag == "details":
                text = "visibility:hidden;"
            elif tag == "summary":
                text = "visibility:visible;"
            if element.attr("hidden") is not None or element.attr("popover") is not None:
                text += "display:none;"
            elif tag == "dialog":
                text = "display:none;"
            if text:
                found.append((element, text))
        return found


def _svg_style(element: Element) -> str:
    values = ((name, element.attr(name) or "") for name in _SVG_PROPERTIES)
    text = "".join(f"{name}:{value};" for name, value in values if re.fullmatch(r"[\w.%]+", value))
    # A drawing is scaled to its box, so only a size of nothing is known to be too small.
    return re.sub(r"font-size:(?!0[a-z]*;)[^;]*", "font-size:medium", text)


def _color(element: Element, attribute: str) -> str:
    value = element.attr(attribute)
    return _attribute_color(value[:200]) if value else ""


_attribute_color = lru_cache(maxsize=1024)(units.attribute_color)


@lru_cache(maxsize=1024)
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
