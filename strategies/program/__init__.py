"""The data model of a program, and its conversions to source code and to JSON."""
