"""What PyTorch promises of each ATen operator. `operators` holds the records."""
