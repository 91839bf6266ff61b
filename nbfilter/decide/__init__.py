"""From a message and its envelope to a decision. decide.py has the theory."""
