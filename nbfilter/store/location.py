"""Where a model is kept: a path, or a PostgreSQL URL."""

import re

_URL_PASSWORD = re.compile(r"(://[^:/]*:).*@", re.S)
_QUERY_PASSWORD = re.compile(r"((?:ssl)?password=)[^&]*", re.I)


def is_url(location: str) -> bool:
    return "://" in location


def redact(location: str) -> str:
    """The location without its password, even one that should have been percent-encoded."""
    if not is_url(location):
        return location
    return _URL_PASSWORD.sub(r"\1***@", _QUERY_PASSWORD.sub(r"\1***", location))
