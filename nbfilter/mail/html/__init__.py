"""From HTML to the text that a reader sees.

turbohtml builds the tree, and `walk` goes through it. For each element `cascade` gathers the
declarations that apply, from `attributes`, `sheets` and its own style. `css` parses them, and
`look` works out whether text inside can be seen. Nothing is laid out, so where the answer depends
on layout or on a picture, the text counts as visible. A page past the `budget` goes to `skim`.
"""
