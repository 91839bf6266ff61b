"""Failures that the user can mend. Each message is one line with the cause and the remedy."""


class NbfilterError(Exception):
    """Base of every error that is reported without a traceback."""


class ConfigError(NbfilterError):
    """A setting is unknown or has a bad value."""


class SetupError(NbfilterError):
    """A mail server, or one of its tools, does not do what `setup` or `doctor` needs."""


class SourceError(NbfilterError):
    """Mail cannot be read from where the user pointed."""


class StoreError(NbfilterError):
    """The model is missing, locked, damaged, unreachable or of another version."""


class MissingModelError(StoreError):
    """There is no model to open, and trying again will not change that."""

    @classmethod
    def at(cls, location: str) -> "MissingModelError":
        return cls(f"there is no model at {location}; create it with `nbfilter init`, or pass --db")


class DamagedModelError(StoreError):
    """What is stored cannot be read back."""
