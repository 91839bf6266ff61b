"""Other filters, as private instances with their default settings."""
