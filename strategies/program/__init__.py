"""The data of a program: its leaves, calls and outputs."""
