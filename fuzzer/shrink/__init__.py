"""Makes a failing program small and plain, and says what its failure needs."""
