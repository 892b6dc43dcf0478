"""Readers of data that was recorded elsewhere."""
