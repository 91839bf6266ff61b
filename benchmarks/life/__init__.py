"""A site's life: mail arrives day by day, users correct some errors, and the filter learns."""
