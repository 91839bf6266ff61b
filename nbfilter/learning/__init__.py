"""Turning labelled mail into lessons in the ledger."""
