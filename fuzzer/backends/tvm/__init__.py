"""What the backends that go through TVM's PyTorch importers share."""
