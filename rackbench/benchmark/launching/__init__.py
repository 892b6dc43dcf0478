"""Reaches the watchdog on each node: to hold the node, to run our job there, and to clear it away."""
