"""Defines and generates the programs to run. It does not depend on any backend or database."""
