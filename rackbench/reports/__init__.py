"""Findings as terminal text, pages and exports. Computes no figure of its own."""
