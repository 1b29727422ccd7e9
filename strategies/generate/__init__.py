"""The Hypothesis strategies that draw programs and tensors."""
