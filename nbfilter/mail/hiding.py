"""Taking out of a page the text that no common mail program shows.

A quick search finds the few elements that might hide something. Only their styles, and those of
their neighbours in the tree, are read. There is no cascade and no layout: where styles disagree or
are not understood, the text is visible.
"""

from collections.abc import Iterator
from functools import cached_property

from turbohtml import Document, Element, Node, Text

from nbfilter.mail import css
from nbfilter.mail.css import SIMPLE_SELECTORS, UNKNOWN, Color, Hint, Style

MIN_CONTRAST = 18  # Of 255, in red, in green or in blue.
_WHITE: Color = (255, 255, 255)
_MAX_HIDING_SELECTORS = 100

_PAINTED = frozenset(("body", "table", "tbody", "tr", "td", "th"))
# Others, such as a `span` or a cell, are as high as their content whatever height they are given.
_BOXES = frozenset(("div", "p"))
# What these do not inherit, at least in some programs.
_DEFAULTS: dict[str, Style] = {
    "a": {"color": None},
    "table": {"color": None, "tiny": None},
    **{tag: {"tiny": None} for tag in ("h1", "h2", "h3", "big")},
    **dict.fromkeys(("button", "input", "select", "textarea", "svg", "mark"), UNKNOWN),
}

Sheet = tuple[str, bool]
"""A style sheet, and whether all programs apply it."""
_Rules = tuple[Style, Style, Style]
"""What surely applies, what may apply, and what of both outranks a `style` attribute."""


def take_hidden(document: Document, sheets: list[Sheet]) -> str:
    """Returns the text that it took."""
    styles, without_sheets = _Styles(sheets), _Styles([])
    styled, ruled = _suspects(document, sheets)
    if sheets:  # They are costly to read, and most suspects are cleared without them.
        styled = [element for element in styled if without_sheets.hiding(element)]
    hidden: list[str] = []
    done: set[Node] = set()
    for element in styled + ruled:
        if element in done or not (way := styles.hiding(element)):
            continue
        done.add(element)
        if way == "box":
            done.update(element.iter_elements())
            hidden.append(element.text)
            element.extract()
        else:
            for text in styles.heirs(element, way):
                hidden.append(text.data)
                text.data = "" if way == "tiny" else " "
    return " ".join(filter(str.strip, hidden))


def _suspects(document: Document, sheets: list[Sheet]) -> tuple[list[Element], list[Element]]:
    """Those with a hint of hiding in their attributes, and those with one in a rule."""
    styled = document.select("[style]")
    texts = [element.attr("style") or "" for element in styled]
    applied = [sheet for sheet, is_applied in sheets if is_applied]
    hints = {text: hint for text in {*texts, *applied} if (hint := css.HINTS[text])}
    backgrounds = {
        *[color for hint in hints.values() for color in hint.backgrounds],
        *map(_old_color, {element.attr("bgcolor") for element in document.select("[bgcolor]")}),
    }

    def is_faint(color: Color | None) -> bool:
        return color is not None and (color in backgrounds or min(color) > 255 - MIN_CONTRAST)

    def is_suspect(hint: Hint | None) -> bool:
        return hint is not None and (hint.may_hide or any(map(is_faint, hint.colors)))

    suspect = {text for text, hint in hints.items() if is_suspect(hint)}
    found = [element for element, text in zip(styled, texts, strict=True) if text in suspect]
    found += [it for it in document.select("font[color]") if is_faint(_old_color(it.attr("color")))]
    selectors: list[str] = []
    for sheet in filter(suspect.__contains__, applied):
        for head, declarations, holds in css.RULES[sheet]:
            if holds and is_suspect(css.HINTS[declarations]) and SIMPLE_SELECTORS.fullmatch(head):
                selectors += head.split(",")
    return found, document.select(",".join(selectors[:_MAX_HIDING_SELECTORS])) if selectors else []


class _Styles:
    def __init__(self, sheets: list[Sheet]) -> None:
        self._sheets = sheets
        self._known: dict[object, _Rules] = {}
        self._backgrounds: dict[Node, Color | None] = {}

    def hiding(self, element: Element) -> str:
        """The way in which an element's own style hides its text, if it does."""
        if not any(element.stripped_strings):
            return ""
        style = self._style(element)
        display = style.get("display", "block" if element.tag in _BOXES else "inline")
        is_flat = style.get("flat") and style.get("clipped")
        if display == "none" or (is_flat and display in ("block", "inline-block")):
            return "box"
        if style.get("tiny"):
            return "tiny"
        if (color := style.get("color")) and (behind := self._background(element, style)):
            contrast = max(abs(one - other) for one, other in zip(color, behind, strict=True))
            return "color" if contrast < MIN_CONTRAST else ""
        return ""

    def heirs(self, element: Element, way: str) -> Iterator[Text]:
        """The text that inherits an element's size or colour."""
        for node in element:
            if type(node) is Text:
                yield node
            elif type(node) is Element:
                style = self._style(node)
                if way not in style and (way == "tiny" or "background" not in style):
                    yield from self.heirs(node, way)

    def _background(self, element: Element, style: Style) -> Color | None:
        if "background" in style or type(parent := element.parent) is not Element:
            background: Color | None = style.get("background", _WHITE)
            return background
        if parent not in self._backgrounds:
            self._backgrounds[parent] = self._background(parent, self._style(parent))
        return self._backgrounds[parent]

    def _style(self, element: Element) -> Style:
        style = _old_style(element, tag := element.tag)
        inline = css.STYLES[element.attr("style") or ""]
        if self._sheets:
            sure, possible, important = self._rules(element, tag)
            style = style | sure
            _doubt(style, possible)
            style |= inline
            _doubt(style, important)
        else:
            style = style | inline
        if tag == "body" or tag == "html":  # Webmail drops these, and may drop their styles.
            return {} if style.get("background", _WHITE) == _WHITE else UNKNOWN
        return style

    def _rules(self, element: Element, tag: str) -> _Rules:
        key = tag, element.attr("class") or "", element.attr("id") or "", *element.attrs
        if (rules := self._known.get(key)) is None:
            rules = self._known[key] = {}, {}, {}
            _, classes, name, *attributes = key
            marks = ["", "#" + name, *["[" + name for name in attributes]]
            marks += ["." + name for name in classes.split()]
            for selector in self._index.keys() & [*marks, *[tag + mark for mark in marks]]:
                for mine, more in zip(rules, self._said_of(selector), strict=True):
                    css.add(mine, more)
        return rules

    def _said_of(self, selector: str) -> _Rules:
        if selector not in self._known:
            sure, possible, important = self._known[selector] = {}, {}, {}
            for head, declarations, holds in self._index[selector]:
                is_sure = holds and selector and SIMPLE_SELECTORS.fullmatch(head)
                css.add(sure if is_sure else possible, css.STYLES[declarations])
                if "!" in declarations:
                    css.add(important, css.STYLES[declarations])
        return self._known[selector]

    @cached_property
    def _index(self) -> dict[str, list[css.Rule]]:
        texts = [text if is_applied else f"@media{{{text}}}" for text, is_applied in self._sheets]
        return css.INDEXES["".join(texts)]


def _doubt(style: Style, other: Style) -> None:
    """What may apply can only undo hiding."""
    for name, value in other.items():
        if value != "none" and (value is None or style.get(name) != value):
            style[name] = None


def _old_style(element: Element, tag: str) -> Style:
    """What a tag and its old attributes stand for."""
    style = _DEFAULTS.get(tag, {})
    if tag == "font":
        if (color := element.attr("color")) is not None:
            style["color"] = _old_color(color)
        if element.attr("size") is not None:
            style["tiny"] = False
    elif element.attr("background"):
        return style | {"background": None}
    elif paint := element.attr("bgcolor"):
        return style | {"background": _old_color(paint) if tag in _PAINTED else None}
    return style


def _old_color(value: str | None) -> Color | None:
    value = (value or "")[:30].lower()
    return css.color(value) or (css.color("#" + value) if len(value) == 6 else None)
