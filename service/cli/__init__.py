"""The `dissent` command."""
