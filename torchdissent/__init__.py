"""Property-based fuzzing of PyTorch translators and devices."""
