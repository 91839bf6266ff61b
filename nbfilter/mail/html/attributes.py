"""The declarations that tags and old attributes such as `bgcolor` stand for."""

import re

from turbohtml import Document, Element

from nbfilter.mail.html.budget import Budget
from nbfilter.mail.html.css import BODY_COLOR
from nbfilter.mail.html.units import ATTRIBUTE_COLORS

_PAINTED = frozenset(("body", "table", "thead", "tbody", "tfoot", "tr", "td", "th", "marquee"))
_DRAWN = ("g", "text", "tspan")
_SVG_PROPERTIES = ("display", "visibility", "opacity", "font-size")
_CONTROL = "font-size:13px;color:#000;background:#eee;"
_DEFAULTS = {
    **dict.fromkeys(("button", "select", "textarea"), _CONTROL),
    "input": _CONTROL + "overflow:clip;float:left;",
    "iframe": "font-size:13px;color:#000;overflow:clip;float:left;",
    "dialog": "display:none;",
    "details": "visibility:hidden;",
    "summary": "visibility:visible;",
    # Its text is painted by `fill`, over shapes.
    "svg": "background-image:url();text-fill-color:#000;",
}
_TABLE_WITH_QUIRKS = f"font-size:medium;color:{BODY_COLOR};"
_STYLED = ("font", "body", "meta", *_DRAWN, *_DEFAULTS)


def declared(document: Document, quirks: bool, budget: Budget) -> dict[Element, str]:
    found = dict.fromkeys(document.select("a[href]"), "color:#00e;")
    if quirks:
        found |= dict.fromkeys(document.iter_elements("table"), _TABLE_WITH_QUIRKS)
    colors = _Colors(budget)
    for element in document.iter_elements(_STYLED):
        if (tag := element.tag) == "font":
            resized = (element.attr("size") or "")[-1:].isdigit()  # To 10 pixels at the least.
            found[element] = f"color:{colors[element.attr('color')]};" + resized * "font-size:16px;"
        elif tag == "meta":
            is_scheme = (element.attr("name") or "").lower() == "color-scheme"
            if is_scheme and "dark" in (element.attr("content") or "").lower() and document.root:
                found[document.root] = "color-scheme:dark;"
        elif tag == "body":
            found[element] = f"color:{colors[element.attr('text')]};"
            if link := colors[element.attr("link")]:
                found |= dict.fromkeys(element.select("a[href]"), f"color:{link};")
        else:
            budget.spend(10)
            found[element] = _svg_style(element) if tag in _DRAWN else _default(element, tag)
            if tag == "select":
                found |= dict.fromkeys(_closed_choices(element), "display:none!important;")
    for element in document.select("[bgcolor],[background],[hidden],[popover]"):
        text = found.get(element, "")
        if element.tag in _PAINTED:
            text += f"background-color:{colors[element.attr('bgcolor')]};"
            if element.attr("background"):
                text += "background-image:url();"
        if element.attr("hidden") is not None or element.attr("popover") is not None:
            text += "display:none;"
        found[element] = text
    return found


class _Colors(dict[str | None, str]):
    def __init__(self, budget: Budget) -> None:
        self[None], self._budget = "", budget

    def __missing__(self, value: str) -> str:
        self._budget.spend(40)
        self[value] = color = ATTRIBUTE_COLORS[value]
        return color


def _default(element: Element, tag: str) -> str:
    if tag == "iframe":
        sizes = ((name, element.attr(name) or "") for name in ("width", "height"))
        return _DEFAULTS[tag] + "".join(f"{n}:{it[:9]}px;" for n, it in sizes if it.isdigit())
    is_open = tag in ("details", "dialog") and element.attr("open") is not None
    return "" if is_open else _DEFAULTS[tag]


def _closed_choices(menu: Element) -> list[Element]:
    """A drop-down list shows only its chosen entry."""
    if menu.attr("multiple") is not None or (menu.attr("size") or "").lstrip("0") not in ("", "1"):
        return []
    options = menu.select("option")
    chosen = menu.select("option[selected]")[-1:] or options[:1]
    return [option for option in options if option not in chosen]


def _svg_style(element: Element) -> str:
    values = ((name, (element.attr(name) or "").lower()) for name in _SVG_PROPERTIES)
    text = "".join(f"{name}:{value};" for name, value in values if re.fullmatch(r"[\w.%]+", value))
    # A drawing is scaled to its box, so only a size of nothing is known to be too small.
    return re.sub(r"font-size:(?!0[a-z]*;)[^;]*", "font-size:medium", text)
