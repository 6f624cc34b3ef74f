"""Measurements that are too slow, or too much at the machine's mercy, to be tests."""
