"""Judges: they answer a scoring rule's questions about readouts."""
