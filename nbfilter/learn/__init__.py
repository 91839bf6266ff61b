"""From people's votes to lessons, and from lessons to weights. lessons.py has the theory."""
