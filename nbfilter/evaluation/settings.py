"""The settings of scheduled reports."""

from nbfilter.settings import Section


class ReportSettings(Section, frozen=True):
    pass
