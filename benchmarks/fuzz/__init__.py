"""Coverage-guided fuzzing of the code that reads what strangers send."""
