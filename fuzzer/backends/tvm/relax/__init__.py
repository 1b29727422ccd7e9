"""From TVM's Relax graphs back to torch source."""
