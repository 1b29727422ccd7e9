"""Runs subjects and packs of programs in a sandbox, and has the oracle judge them."""
