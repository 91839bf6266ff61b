"""Reading messages from where mail programs keep them."""
