"""The ways to set how hard a rack works."""
