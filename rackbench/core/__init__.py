"""The vocabulary: settings, tables, the run directory, the metric catalog and the clock."""
