"""Readers that are language models trained to put a vector into words: Oracle Lens and NLA."""
