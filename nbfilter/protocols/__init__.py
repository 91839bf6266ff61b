"""The protocols through which mail servers reach the filter."""
