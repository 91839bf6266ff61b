"""SpamAssassin's spamd protocol, as spamc and Exim speak it."""
