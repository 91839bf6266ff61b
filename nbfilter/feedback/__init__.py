"""The ways in which users' marks reach the model."""
