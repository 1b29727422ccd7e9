"""The operator declarations, one file for each family."""
