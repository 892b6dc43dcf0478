"""Where the heat goes, and how warm the supply may be."""
