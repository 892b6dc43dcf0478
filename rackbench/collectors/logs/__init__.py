"""Readers of the text that jobs and tools print."""
