"""The fuzz job, which draws programs and looks for those that fail."""
