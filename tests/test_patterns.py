"""Before Python 3.11.5, `(?:...)*+` keeps the text of its last, failed try (CPython issue 106052).

Debian 12 came with 3.11.2. `(?>...)*+` means the same, and is right in every version.
"""

import importlib
import pkgutil
import re
from re import _constants, _parser

import nbfilter


def nested(value):
    yield value
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple | _parser.SubPattern):
        for item in value:
            yield from nested(item)


def is_at_risk(pattern):
    for node in nested(_parser.parse(pattern.pattern, pattern.flags)):
        match node:
            case (_constants.POSSESSIVE_REPEAT, (_, _, body)) if body.getwidth() != (1, 1):
                if [kind for kind, _ in body] != [_constants.ATOMIC_GROUP]:
                    return True
    return False


def test_the_check_tells_the_two_forms_apart():
    assert is_at_risk(re.compile("x(y|(?:ab?c)*+)"))
    assert not is_at_risk(re.compile(r"x\s++(y|(?>ab?c)*+)"))


def test_every_group_that_is_repeated_possessively_is_atomic():
    names = (one.name for one in pkgutil.walk_packages(nbfilter.__path__, "nbfilter."))
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    values = nested([vars(module) for module in modules])
    patterns = [value for value in values if isinstance(value, re.Pattern)]
    assert len(patterns) > 50
    assert list(filter(is_at_risk, patterns)) == []
