"""The backends that go through TVM's PyTorch importers."""
