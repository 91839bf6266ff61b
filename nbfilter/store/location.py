"""Where a model is kept: a path, or a PostgreSQL URL."""

import re

_URL = re.compile(r"://|^postgres(?:ql)?:|\bpassword\s*=", re.I)
_URL_PASSWORD = re.compile(r"(:/*[^:/]*:).*@", re.S)
_QUERY_PASSWORD = re.compile(r"(password\s*=).*?(?=&\w+=|\Z)", re.I | re.S)


def is_url(location: str) -> bool:
    """Also a mistyped one, or libpq's `key=value` form: as a path its password would be shown."""
    return _URL.search(location) is not None


def redact(location: str) -> str:
    """The location without its password, even one that should have been percent-encoded."""
    if not is_url(location):
        return location
    return _URL_PASSWORD.sub(r"\1***@", _QUERY_PASSWORD.sub(r"\1***", location))
