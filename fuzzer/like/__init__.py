"""`dissent fuzz --like`: cuts a model into fragments, varies them, and finds failures in them."""
