"""Runs a subject once in this process, and reads what can be compared of the run."""
