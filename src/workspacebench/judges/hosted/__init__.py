"""Judges behind an HTTP API."""
