"""`--focus`: reads what the user names, and finds those lines in the installed backend."""
