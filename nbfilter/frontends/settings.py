"""The settings of the daemon and its listeners."""

from nbfilter.settings import Section


class ServeSettings(Section, frozen=True):
    pass


class Listener(Section, frozen=True):
    pass


class Limits(Section, frozen=True):
    pass
