"""Whether text can be seen, given the styles of the elements around it."""

import re
from collections.abc import Mapping

import msgspec

from nbfilter.mail.html import backdrops, units
from nbfilter.mail.html.backdrops import MAX_BACKDROPS, Backdrops, over
from nbfilter.mail.html.css import BODY_COLOR, FIRST_LINE, INHERIT, Style, words_of
from nbfilter.mail.html.tags import BLOCKS
from nbfilter.mail.html.units import Color

# Below these, nobody can read the text.
MIN_FONT_PIXELS = 4
MIN_BOX_PIXELS = 3
MIN_CONTRAST = 0.07
# This far to the left or the top, or three times as far to the right, text is off the screen.
MAX_SHIFT_PIXELS = 900

_PLACING = frozenset((
    "position", "overflow-x", "overflow-y", "transform", "scale", "translate", "zoom", "filter",
    "clip-path", "content-visibility", "text-indent", "text-shadow", "text-stroke",
    "text-stroke-color", "background-clip", "text-fill-color", "opacity", "visibility",
    "box-shadow", "backdrop-filter", "mix-blend-mode", "color-scheme", FIRST_LINE + "font-size",
    FIRST_LINE + "color",
))  # fmt: skip
_TELLING = _PLACING | {"display", "font-size", "color", "background-color", "background-image"}
_CALL = re.compile(r"([a-z3-]{1,12})\(([^()]*)")
_ARGUMENT = re.compile(r"[^ ,]+")
_BLACK: Color = (0.0, 0.0, 0.0, 1.0)
# Stands out from any grey, for text that is black or white as the reader's scheme has it.
_BLACK_OR_WHITE: Color = (1.0, 0.0, 1.0, 1.0)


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
    color: Color = _BLACK
    body_color: Color = color
    fill: Color | None = None
    """Takes the colour's place where it is set."""
    behind: Color | None = (1.0, 1.0, 1.0, 1.0)
    """None where it is not known."""
    backdrops: Backdrops = ()
    underlays: Backdrops = ()
    """The paint of the page's positioned boxes, over which other positioned ones may lie."""
    outlines: tuple[Color, ...] = ()
    """The colours of the letters' shadows and edges."""
    first_line: Mapping[str, object] = {}
    """What `::first-line` sets."""

    variables: Mapping[str, str] = {}

    shown: bool = True
    lines: tuple[bool, bool] | None = None
    """If only one of them is shown: whether a block's first line is, and whether the others are."""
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
        if self.first_line:
            look.first_line = {n: it for n, it in self.first_line.items() if n not in style}
        if is_placed := not _PLACING.isdisjoint(style):
            look._place(tag, style)
        if is_shifted:
            look._keep_margins(style)
        if get("background-image"):
            look.behind = None
        elif (paint := get("background-color", INHERIT)) != INHERIT:
            paint = look.color if paint == "currentcolor" else paint
            look.behind = over(paint, look.behind)
            if look.backdrops:
                look.backdrops = tuple(over(paint, color) for color in look.backdrops)
        if is_placed and "box-shadow" in style:
            look._add_backdrops(backdrops.painted(style, look.color, look.behind))
        look._judge()
        if look.indent or look.first_line:
            look._judge_first_line()
        return look

    def underlay(self, tag: str, style: Style) -> Backdrops:
        """The paint of the element whose look this is, if it is out of the flow and has a size."""
        get = style.get
        if get("position") not in ("absolute", "fixed") or self.is_final or not self.takes_room:
            return ()
        if not self.visible or self._is_tiny(style, "width", "height", "max-width", "max-height"):
            return ()
        if tag in ("img", "svg", "video"):
            return (None,)
        is_painted = get("background-image") or "background-color" in style
        return (self.behind,) if is_painted and not _HEIGHTS.isdisjoint(style) else ()

    def _judge(self) -> None:
        self.takes_room = not (
            self.removed
            or self.cut_off
            or self.overflows
            or self.font_pixels * self.scale < MIN_FONT_PIXELS
            or not -MAX_SHIFT_PIXELS < self.left < 3 * MAX_SHIFT_PIXELS
            or self.top < -MAX_SHIFT_PIXELS
        )
        self.is_final = self.removed or self.cut_off or self.opacity < MIN_CONTRAST
        self.lines = None
        is_drawn = self.takes_room and self.visible
        self.shown = is_drawn and self._is_legible(self.fill or self.color, self.behind)
        if (self.backdrops or self.outlines) and is_drawn and not self.shown:
            inks, papers = (self.fill or self.color, *self.outlines), (self.behind, *self.backdrops)
            self.shown = any(self._is_legible(ink, paper) for ink in inks for paper in papers)

    def _judge_first_line(self) -> None:
        first = msgspec.structs.replace(self, left=self.left + self.indent)
        first._judge()
        # Where the line ends is not known, so its own style may show text but never hide it.
        if not first.shown:
            if isinstance(size := self.first_line.get("font-size"), units.Length):
                first.font_pixels = size.given(self.font_pixels)
            if isinstance(color := self.first_line.get("color"), tuple):
                first.color = color
            first._judge()
        if first.shown != self.shown:
            self.lines, self.shown = (first.shown, self.shown), False

    def _add_backdrops(self, more: Backdrops) -> None:
        if more:
            self.backdrops = tuple(dict.fromkeys(more + self.backdrops))[:MAX_BACKDROPS]

    def _is_legible(self, ink: Color, behind: Color | None) -> bool:
        """Whether the text stands out from what is behind it, in red, in green or in blue."""
        red, green, blue, alpha = ink
        strength = self.opacity * alpha
        if behind is None:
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
        if get("background-clip") == "text":
            self.outlines = (_BLACK, _BLACK_OR_WHITE)
        elif outlines := [style[name] for name in _OUTLINES if name in style]:
            colors = map(units.color, words_of(" ".join(outlines))[:12])
            self.outlines = (*filter(None, colors), self.color, *self.outlines)[:4]
        if floats:
            self.overflows = False
        if tag == "html" and "dark" in get("color-scheme", "").split():
            self._add_backdrops((backdrops.DARK_CANVAS,))
            if "color" not in style:
                self.color = self.body_color = _BLACK_OR_WHITE
        if not _FILTERS.isdisjoint(style):
            self._add_backdrops(backdrops.filtered(style, self.behind))
        if is_box and not _OF_A_LINE.keys().isdisjoint(style):
            self.first_line = {name: style[key] for key, name in _OF_A_LINE.items() if key in style}
        if floats or position == "relative":
            self._add_backdrops(self.underlays)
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
        if style.get("border-left-style"):
            self.left += self._pixels(style.get("border-left-width")) or 0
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
        return units.pixels(value, self.font_pixels)


_TABLE_PARTS = frozenset(("table", "tbody", "tr", "td", "th"))
_OUTLINES = ("text-shadow", "text-stroke", "text-stroke-color")
_FILTERS = frozenset(("filter", "backdrop-filter", "mix-blend-mode"))
_HEIGHTS = frozenset(("height", "min-height", "padding-top", "padding-bottom", "bottom", "inset"))
_OF_A_LINE = {FIRST_LINE + name: name for name in ("font-size", "color")}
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
