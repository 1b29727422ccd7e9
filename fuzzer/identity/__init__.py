"""Describes what a failure needs, and decides when two failures are the same bug."""
