"""Renders a program as Python source."""
