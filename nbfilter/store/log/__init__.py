"""The message log: what the daemon decided of each message, and why."""
