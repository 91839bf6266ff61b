"""Joining nbfilter to a mail server: `setup`, `doctor` and the config to paste."""
