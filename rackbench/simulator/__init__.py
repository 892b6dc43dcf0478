"""A rack in software that serves the real protocols on loopback."""
