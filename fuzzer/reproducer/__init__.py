"""Writes the standalone scripts that reproduce a failure."""
