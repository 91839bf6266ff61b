"""The kinds of element."""

# They part the words around them. The commonest come first, as selectors try them in order.
BLOCKS = dict.fromkeys((
    "td", "tr", "br", "div", "p", "table", "li", "center", "h1", "h2", "h3", "h4", "h5", "h6", "th",
    "body", "address", "article", "aside", "blockquote", "caption", "dd", "details", "dialog",
    "dir", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hr",
    "legend", "listing", "main", "menu", "nav", "ol", "optgroup", "option", "plaintext", "pre",
    "section", "select", "summary", "text", "textarea", "ul", "xmp",
))  # fmt: skip
INLINE = f"span,a,tbody,font,b,strong,:not({','.join(BLOCKS)})"
# Only a style makes a browser draw these.
DISPLAYABLE = frozenset(("head", "title", "style", "script"))
# Their content is not text of the page, seen or hidden.
NO_TEXT = DISPLAYABLE | {
    "template", "noembed", "noframes", "video", "audio", "datalist", "rp", "img", "desc", "metadata"
}  # fmt: skip
