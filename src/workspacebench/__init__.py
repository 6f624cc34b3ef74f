"""Grade readers of a language model's activations."""
