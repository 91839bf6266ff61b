"""Where mail is stored, and what users do with it there: sources, `sync` and the spool of marks."""
