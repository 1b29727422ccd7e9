"""How to run and judge a program. Knows no database and no HTTP."""
