"""Failures that the user can mend. Each message is one line with the cause and the remedy."""


class NbfilterError(Exception):
    """Base of every error that is reported without a traceback."""


class ConfigError(NbfilterError):
    """A setting is unknown or has a bad value."""


class SourceError(NbfilterError):
    """Mail cannot be read from where the user pointed."""


class StoreError(NbfilterError):
    """The model is missing, locked, damaged, unreachable or of another version."""
