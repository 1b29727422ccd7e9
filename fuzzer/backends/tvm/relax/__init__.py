"""Translates TVM's Relax graphs back into torch source."""
