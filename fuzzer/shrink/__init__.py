"""Makes a program simpler for as long as a predicate holds of it."""
