"""From an excerpt to hashed features, and from those to points. It knows nothing of users."""
