"""Whether text can be seen, given the styles of the elements around it."""

import re
from collections.abc import Mapping

import msgspec

from nbfilter.mail.html import units
from nbfilter.mail.html.css import BODY_COLOR, INHERIT, Style
from nbfilter.mail.html.units import Color

# Below these, nobody can read the text.
MIN_FONT_PIXELS = 4
MIN_BOX_PIXELS = 3
MIN_CONTRAST = 0.07
# This far to the left or the top, or three times as far to the right, text is off the screen.
MAX_SHIFT_PIXELS = 900

BLOCKS = frozenset(
    [
        "address",
        "article",
        "aside",
        "blockquote",
        "body",
        "br",
        "caption",
        "center",
        "dd",
        "details",
        "dialog",
        "dir",
        "div",
        "dl",
        "dt",
        "fieldset",
        "figcaption",
        "figure",
        "footer",
        "form",
        "h1",
        "h2",
        "h3",
        "h4",
        "h5",
        "h6",
        "header",
        "hr",
        "legend",
        "li",
        "listing",
        "main",
        "menu",
        "nav",
        "ol",
        "optgroup",
        "option",
        "p",
        "plaintext",
        "pre",
        "section",
        "select",
        "summary",
        "table",
        "td",
        "text",
        "textarea",
        "th",
        "tr",
        "ul",
        "xmp",
    ]
)

_PLACING = frozenset(
    [
        "position",
        "overflow-x",
        "overflow-y",
        "transform",
        "scale",
        "translate",
        "zoom",
        "filter",
        "clip-path",
        "content-visibility",
        "text-indent",
        "text-shadow",
        "text-stroke",
        "text-stroke-width",
        "background-clip",
        "text-fill-color",
        "opacity",
        "visibility",
    ]
)
_TELLING = _PLACING | {"display", "font-size", "color", "background-color", "background-image"}
_CALL = re.compile(r"([a-z3-]{1,12})\(([^()]*)")
_ARGUMENT = re.compile(r"[^ ,]+")
# What a percentage of the page's width or height is taken to be.
_PAGE_PIXELS = 1000


class Look(msgspec.Struct, eq=False, gc=False):
    """What an element hands down to its content. The defaults are those of a blank page."""

    removed: bool = False
    """By `display: none`, which no descendant can undo."""
    cut_off: bool = False
    overflows: bool = False
    """Cut off unless it is taken out of the flow."""
    visible: bool = True
    opacity: float = 1.0
    font_pixels: float = units.MEDIUM_FONT
    scale: float = 1.0
    left: float = 0.0
    top: float = 0.0
    indent: float = 0.0
    color: Color = (0.0, 0.0, 0.0, 1.0)
    body_color: Color = color
    fill: Color | None = None
    """Takes the colour's place where it is set."""
    behind: Color | None = (1.0, 1.0, 1.0, 1.0)
    """None where it is not known."""
    outlined: bool = False

    variables: Mapping[str, str] = {}

    shown: bool = True
    is_final: bool = False
    """Text is hidden in a way that nothing inside can undo."""
    takes_room: bool = True
    """Text that cannot be seen still parts the words beside it if it leaves a gap."""

    def inside(self, tag: str, style: Style) -> "Look":
        get = style.get
        is_shifted = self.left or self.top or "-" in get("margin-left", "") + get("margin-top", "")
        if not is_shifted and _TELLING.isdisjoint(style):
            return self
        look = msgspec.structs.replace(self)
        if get("display") == "none":
            look.removed = True
        if size := get("font-size"):
            look.font_pixels = size.given(self.font_pixels)
        if isinstance(color := get("color"), tuple):
            look.color = color
            if tag in ("html", "body"):
                look.body_color = color
        elif color == BODY_COLOR:
            look.color = self.body_color
        if not _PLACING.isdisjoint(style):
            look._place(tag, style)
        if is_shifted:
            look._keep_margins(style)
        if get("background-image"):
            look.behind = None
        elif (paint := get("background-color", INHERIT)) != INHERIT:
            look.behind = _over(look.color if paint == "currentcolor" else paint, look.behind)
        look.takes_room = not (
            look.removed
            or look.cut_off
            or look.overflows
            or look.font_pixels * look.scale < MIN_FONT_PIXELS
            or not -MAX_SHIFT_PIXELS < look.left + look.indent < 3 * MAX_SHIFT_PIXELS
            or look.top < -MAX_SHIFT_PIXELS
        )
        look.is_final = look.removed or look.cut_off or look.opacity < MIN_CONTRAST
        look.shown = look.takes_room and look.visible and look._is_legible()
        return look

    def _is_legible(self) -> bool:
        """Whether the text stands out from what is behind it, in red, in green or in blue."""
        if self.outlined:
            return self.opacity >= MIN_CONTRAST
        red, green, blue, alpha = self.fill or self.color
        strength = self.opacity * alpha
        if (behind := self.behind) is None:
            return strength >= MIN_CONTRAST
        return (
            strength * abs(red - behind[0]) >= MIN_CONTRAST
            or strength * abs(green - behind[1]) >= MIN_CONTRAST
            or strength * abs(blue - behind[2]) >= MIN_CONTRAST
        )

    def _place(self, tag: str, style: Style) -> None:
        get = style.get
        position = get("position")
        floats = position in ("absolute", "fixed")
        display = get("display", "block" if tag in BLOCKS else "inline")
        is_box = floats or display not in ("inline", "contents") or get("float", "none") != "none"
        if isinstance(visible := get("visibility"), bool):
            self.visible = visible
        if isinstance(fill := get("text-fill-color"), tuple):
            self.fill = fill
        outlines = get("text-shadow"), get("text-stroke"), get("text-stroke-width")
        if get("background-clip") == "text" or not {None, "none", "0"}.issuperset(outlines):
            self.outlined = True
        if floats:
            self.overflows = False
        if floats or position == "relative":
            shift = self._offset(style, "left", "right"), self._offset(style, "top", "bottom")
            self.left += shift[0]
            self.top += shift[1]
            if any(shift):  # It may lie over anything.
                self.behind = None
        if get("animation", get("animation-name", "none")) == "none":  # Else it may fade in.
            self.opacity *= min(max(get("opacity", 1), 0), 1)
            self._transform(style, is_box)
        if is_box and "text-indent" in style:
            self.indent = self._pixels(get("text-indent")) or 0
        if _is_clipped(style, floats) or (is_box and get("content-visibility") == "hidden"):
            self.cut_off = True
        # A table and its cells grow to fit their content, whatever size they are given.
        is_table = display.startswith("table") if "display" in style else tag in _TABLE_PARTS
        if is_box and not is_table and self._has_no_room(style):
            self.overflows = True
            self.cut_off |= position not in (None, "static")

    def _keep_margins(self, style: Style) -> None:
        for name in ("margin-left", "padding-left"):
            if (value := style.get(name, "0")) not in _NO_SHIFT:
                self.left += self._pixels(value) or 0
        for name in ("margin-top", "padding-top"):
            # Text that is only pushed down can be scrolled to.
            if (value := style.get(name, "0"))[0] == "-" or self.top < 0:
                self.top += self._pixels(value) or 0

    def _offset(self, style: Style, side: str, opposite: str) -> float:
        offset = self._pixels(style.get(side))
        return -(self._pixels(style.get(opposite)) or 0) if offset is None else offset

    def _transform(self, style: Style, is_box: bool) -> None:
        calls = _CALL.findall(style.get("filter", ""))
        if is_box:
            calls += _CALL.findall(style.get("transform", ""))
            calls += [(name, style[name]) for name in ("scale", "translate") if name in style]
        if units.number(style.get("zoom", "")):
            calls.append(("scale", style["zoom"]))
        for name, arguments in calls[:8]:
            first, second, *_ = *_ARGUMENT.findall(arguments), "", ""
            factors = [abs(n) for n in map(units.number, (first, second)) if n is not None]
            if name == "opacity" and factors:
                self.opacity *= min(factors[0], 1)
            elif name in ("scale", "scalex", "scaley", "scale3d") and factors:
                self.scale *= min(factors)
            elif name.startswith("translate") and "%" not in arguments:
                right, down = ("", first) if name == "translatey" else (first, second)
                self.left += self._pixels(right) or 0
                self.top += self._pixels(down) or 0

    def _has_no_room(self, style: Style) -> bool:
        if style.get("overflow-x", "visible") == style.get("overflow-y", "visible") == "visible":
            return False
        if self._is_tiny(style, "width", "max-width") and not self._pixels(style.get("min-width")):
            return True
        props = "min-height", "padding-top", "padding-bottom"
        is_flat = self._is_tiny(style, "height", "max-height") or (
            style.get("line-height") in ("0", "0px") and "height" not in style
        )
        return is_flat and not any(self._pixels(style.get(name)) for name in props)

    def _is_tiny(self, style: Style, *names: str) -> bool:
        sizes = (self._pixels(style.get(name)) for name in names)
        return any(size is not None and 0 <= size < MIN_BOX_PIXELS for size in sizes)

    def _pixels(self, value: str | None) -> float | None:
        if not value or (found := units.length(value)) is None:
            return None
        return found.given(_PAGE_PIXELS if value.endswith("%") else self.font_pixels)


_TABLE_PARTS = frozenset(("table", "tbody", "tr", "td", "th"))
_NO_SHIFT = frozenset(("0", "0px", "auto"))


def _is_clipped(style: Style, floats: bool) -> bool:
    shapes = style.get("clip-path", "") + " " + (style.get("clip", "") if floats else "")
    for shape, arguments in _CALL.findall(shapes):
        words = _ARGUMENT.findall(arguments)[:4]
        sizes = [size.given(1) for size in map(units.length, words) if size]
        if shape == "rect" and len(sizes) == 4:
            return min(sizes[2] - sizes[0], sizes[1] - sizes[3]) < MIN_BOX_PIXELS
        if shape == "inset" and sizes and words[0].endswith("%"):
            return sizes[0] + sizes[2 if len(sizes) > 2 else 0] >= 1
        if shape in ("circle", "ellipse", "polygon") and sizes:
            return not any(sizes) and (shape != "polygon" or not re.search("[1-9]", arguments))
    return False


def _over(paint: Color, behind: Color | None) -> Color | None:
    alpha = paint[3]
    if alpha == 1:
        return paint
    if behind is None or not alpha:
        return behind
    red, green, blue = (alpha * paint[n] + (1 - alpha) * behind[n] for n in range(3))
    return red, green, blue, 1
