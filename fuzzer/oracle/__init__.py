"""Decides whether a backend's results are ones that PyTorch allows."""
