"""How far the readings themselves can be trusted."""
