"""What DNS says of a sender: SPF, DKIM, DMARC and DNS lists. Only the daemon asks."""
