"""The web console: pages made on the server, behind a login."""
