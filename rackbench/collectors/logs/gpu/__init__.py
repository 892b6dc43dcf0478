"""Saved output of GPU tools."""
