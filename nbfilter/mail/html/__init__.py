"""From HTML to the text that a reader sees.

`page` walks the tree that turbohtml builds. For each element `cascade` gathers the declarations
that apply, `css` parses them, and `look` works out whether text inside can be seen. Nothing is laid
out, so where the answer depends on layout or on a picture, the text counts as visible.
"""
