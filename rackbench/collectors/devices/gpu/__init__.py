"""GPUs by their vendors' own tools and libraries."""
