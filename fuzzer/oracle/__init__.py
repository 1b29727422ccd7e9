"""Tells a backend's wrong results from the differences that PyTorch allows."""
