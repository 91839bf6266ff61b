"""What the model sees of a message."""
