"""Read-only sources of samples and facts."""
