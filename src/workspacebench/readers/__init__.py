"""Readers, each with its fit."""
