"""Scores the findings on seeded racks with known truth. Shares no code or constant with the analysis."""
