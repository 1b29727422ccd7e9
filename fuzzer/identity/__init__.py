"""Gathers the evidence on a failing program, by running it and its variants."""
