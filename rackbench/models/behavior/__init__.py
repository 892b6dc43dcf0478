"""How the job behaves over time, and what moved when it slowed."""
