"""The text of a page that Chromium draws, as the oracle for the HTML reader.

It shares no rule with the reader. Text is seen if it has a box of readable height on the page, and
the pixels there change when the text is made transparent.
"""

import base64
import io
import re
import time
from contextlib import contextmanager

from PIL import Image, ImageChops
from playwright.sync_api import Error

from harness.chromium import new_page

# A desktop, a phone, and a phone in dark mode.
SCREENS = ((1024, "light"), (375, "light"), (375, "dark"))
MIN_DIFFERENCE = 16  # Of 255, in red, green or blue.
MAX_PAGE_PIXELS = 2700, 12_000

_ADDRESS = "http://page.invalid/"
# The sandbox stops scripts, forms and `meta` refreshes, as mail programs do.
_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": "sandbox allow-same-origin; default-src 'none';"
    " style-src 'unsafe-inline'; img-src data:",
}
_REWRITE = """html => {
  document.adoptedStyleSheets = [];
  document.open(); document.write(html); document.close();
}"""
# What these set outlasts a rewrite, or they load later. Such a page gets a document of its own.
_LASTING = re.compile(rb"<meta|<iframe|<img|url\(|(?:link|title)\s*=", re.I)
_FRAME_SECONDS = 30
# Each text node, with its boxes as far as the elements around it let them show.
_TEXTS = """() => {
  const walker = document.createTreeWalker(document, NodeFilter.SHOW_TEXT), found = [];
  for (let node; node = walker.nextNode();) {
    const range = new Range(), parent = node.parentElement;
    range.selectNodeContents(node);
    let boxes = [...range.getClientRects()].filter(box => box.height >= 4 && box.width)
      .map(box => [box.left, box.top, box.right, box.bottom]);
    const line = boxes.length ? [boxes[0], boxes.at(-1)] : null;
    let host = parent;
    while (getComputedStyle(host).display == 'contents') host = host.parentElement;
    if (!host.checkVisibility({opacityProperty: true})) boxes = [];
    if (getComputedStyle(parent).visibility != 'visible') boxes = [];
    let out = false;
    for (let e = parent; boxes.length && e && e != document.body; e = e.parentElement) {
      const style = getComputedStyle(e), r = e.getBoundingClientRect();
      if (style.position != 'static') out = false;
      if (!out && style.overflow != 'visible' && style.display != 'inline') boxes = boxes.map(b =>
        [Math.max(b[0], r.left), Math.max(b[1], r.top),
         Math.min(b[2], r.right), Math.min(b[3], r.bottom)]);
      if (['absolute', 'fixed'].includes(style.position)) out = true;
    }
    found.push([node.data, boxes, line]);
  }
  // A field draws its text without a text node.
  for (const field of document.querySelectorAll('input:not([type=password]), select')) {
    const r = field.getBoundingClientRect(), box = [r.left, r.top, r.right, r.bottom];
    const text = field.selectedOptions?.[0]?.text ?? (field.value || field.placeholder || '');
    if (!field.multiple && !(field.options && field.size > 1))
      found.push([` ${text} `, field.checkVisibility() ? [box] : [], [box, box]]);
  }
  const page = document.scrollingElement ?? document.documentElement;
  return [found, page.scrollWidth, page.scrollHeight];
}"""
_ERASE = """() => {
  const sheet = new CSSStyleSheet(), all = new Range();
  sheet.replaceSync(`::highlight(all) {color: transparent; text-shadow: none}
    * {-webkit-text-stroke-width: 0 !important; text-shadow: none !important;
       -webkit-text-fill-color: transparent !important}
    text, tspan {fill: transparent !important}`);
  document.adoptedStyleSheets = [sheet];
  all.selectNodeContents(document.documentElement);
  CSS.highlights.set('all', new Highlight(all));
}"""


@contextmanager
def oracle():
    """Needs the program `chromium`, which gets no answer to any request but that for the page."""
    with new_page(offline=True, service_workers="block") as page:
        yield Oracle(page)


class Oracle:
    def __init__(self, page):
        self._page = page
        self._html = b""
        self._is_reusable = False
        self._screen = None
        self._devtools = page.context.new_cdp_session(page)
        page.route("**/*", self._answer)

    def words(self, html, height=800):
        """The words that any of the screens shows. Takes UTF-8."""
        words, seen = [], set()
        for width, scheme in SCREENS if b"media" in html.lower() else SCREENS[:1]:
            self._show(html, width, height, scheme)
            texts = self._texts()
            words += _joined(
                (text, line, is_seen and n not in seen)
                for n, (text, line, is_seen) in enumerate(texts)
            )
            seen |= {n for n, (_, _, is_seen) in enumerate(texts) if is_seen}
            if all(n in seen or not text.strip() for n, (text, _, _) in enumerate(texts)):
                break
        return words

    def pixels(self, html):
        """For text that `words` cannot find, as it is in no text node."""
        self._show(html, 400, 100, "light")
        return self._picture(400, 100).tobytes()

    def _answer(self, route):
        if route.request.url == _ADDRESS:
            route.fulfill(body=self._html, headers=_HEADERS)
        else:
            route.abort()

    def _show(self, html, width, height, scheme):
        if self._screen != (width, height, scheme):
            self._screen = width, height, scheme
            self._page.set_viewport_size({"width": width, "height": height})
            self._page.emulate_media(color_scheme=scheme)
        was_reusable, self._is_reusable = self._is_reusable, not _LASTING.search(html)
        if was_reusable and self._is_reusable:  # Ten times as fast as a navigation.
            self._page.evaluate(_REWRITE, html.decode("utf-8-sig", "replace"))
        else:
            self._html = html
            self._page.goto(_ADDRESS)

    def _texts(self):
        found, *size = self._page.evaluate(_TEXTS)
        size = list(map(min, size, MAX_PAGE_PIXELS))
        drawn = self._picture(*size)
        self._page.evaluate(_ERASE)
        change = ImageChops.difference(drawn, self._picture(*size))
        return [(text, line, any(_shows(change, b) for b in boxes)) for text, boxes, line in found]

    def _picture(self, width, height):
        options = {
            "clip": {"x": 0, "y": 0, "width": width, "height": height, "scale": 1},
            "captureBeyondViewport": (width, height) != self._screen[:2],
            "optimizeForSpeed": True,
        }
        deadline = time.monotonic() + _FRAME_SECONDS
        while True:
            try:
                taken = self._devtools.send("Page.captureScreenshot", options)["data"]
                return Image.open(io.BytesIO(base64.b64decode(taken))).convert("RGB")
            except Error as error:
                # Chromium does not wait for the first frame after a navigation, nor announce it.
                if "Unable to capture" not in error.message or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)  # Leaves the CPU to the renderer.


def _shows(change, box):
    left, top = max(box[0], 0), max(box[1], 0)
    right, bottom = min(box[2], change.width), min(box[3], change.height)
    if right - left < 2 or bottom - top < 3:
        return False
    return (
        max(most for _, most in change.crop((left, top, right, bottom)).getextrema())
        >= MIN_DIFFERENCE
    )


def _joined(texts):
    """Two nodes make one word where the second begins just where the first ends."""
    pieces, last = [], None
    for text, line, is_seen in texts:
        if is_seen:
            first = line[0]
            touches = (
                last and abs(first[0] - last[2]) < 1 and first[1] < last[3] > last[1] < first[3]
            )
            pieces += [text] if touches else [" ", text]
            last = line[1]
    return "".join(pieces).split()
