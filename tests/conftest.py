import os

# Tensors are tiny, and idle threads spin: tests that run side by side are far slower without it.
os.environ["OMP_NUM_THREADS"] = "1"
