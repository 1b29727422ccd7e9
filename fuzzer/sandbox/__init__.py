"""The child process in which a backend runs."""
