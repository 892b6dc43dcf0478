"""One collector for each protocol."""
