"""Mail under load while processes are killed at random. See docs/operations.md."""
