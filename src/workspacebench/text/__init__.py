"""Deterministic matching of words and numbers, in time linear in the text."""
