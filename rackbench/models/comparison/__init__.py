"""Sets runs against each other at like settings."""
