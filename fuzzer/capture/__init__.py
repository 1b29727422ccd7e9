"""Captures a user's own model as a program, so that it can be shrunk."""
