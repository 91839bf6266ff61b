"""The package and `setup` on fresh Debian servers, under a live systemd."""
