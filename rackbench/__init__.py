"""Find how much AI work a rack sustains, what limits it and what it costs."""

__version__ = "0.1.0"
