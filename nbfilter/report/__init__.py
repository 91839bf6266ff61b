"""Measuring a model, and reporting the result."""
