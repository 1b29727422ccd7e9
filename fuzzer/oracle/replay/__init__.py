"""Runs of eager that vary what PyTorch leaves open. `mode` holds what they have in common."""
