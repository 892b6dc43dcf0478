"""Runs on the nodes, and imports nothing of rackbench."""
