"""Runs programs on a backend, alone or in packs, and records what they return."""
