"""The backends. Each built-in one is a file in `builtin/`, and the rest is what they share."""
