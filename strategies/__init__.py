"""What to run. Knows no backend and no database."""
