"""What lasts and what people touch: store, daemon, API, page and command line."""
