"""The settings of feedback."""

from nbfilter.settings import Section


class FeedbackSettings(Section, frozen=True):
    pass


class SyncSettings(Section, frozen=True):
    pass
