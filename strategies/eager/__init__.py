"""Runs a program in eager PyTorch, to check that it is valid and to describe its calls."""
