"""The Date field."""


def parse_date(value: bytes) -> float | None:
    """Seconds since 1970, or None for what is no date."""
    from email.utils import mktime_tz, parsedate_tz  # Slow to import, and scoring needs no dates.

    try:
        parsed = parsedate_tz(value.decode("latin-1"))
        return float(mktime_tz((*parsed[:9], parsed[9] or 0))) if parsed else None
    except (ValueError, OverflowError, IndexError):
        return None
