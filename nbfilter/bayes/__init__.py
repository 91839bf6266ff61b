"""The mathematics. No input or output happens here."""
