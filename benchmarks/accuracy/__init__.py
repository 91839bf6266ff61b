"""Errors of nbfilter and its peers on the same splits of the same mail."""
