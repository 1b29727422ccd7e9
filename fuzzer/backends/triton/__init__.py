"""Runs the Triton kernels that Inductor generates for a GPU, on a machine that has none."""
