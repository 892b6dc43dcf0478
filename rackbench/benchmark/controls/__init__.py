"""Settings that a run changes on a node."""
