"""The ledger and the model's state, in SQLite or PostgreSQL."""
