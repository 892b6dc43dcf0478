"""Results of benchmarks that others wrote. Each reader gives None for text of another kind."""
