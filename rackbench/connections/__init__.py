"""Ways to reach things: shells and sessions."""
