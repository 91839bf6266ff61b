"""Parsing and editing messages. No input or output happens here."""
