"""A user's own model, turned into a program."""
