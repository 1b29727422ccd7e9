"""Models from the Hugging Face hub or a local folder, as subjects for `dissent check hf:NAME`."""
