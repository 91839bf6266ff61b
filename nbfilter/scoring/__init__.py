"""From a message to a result, in memory."""
