"""From people's votes to lessons, and from lessons to weights. guards.py has the theory."""
