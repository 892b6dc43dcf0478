"""Prometheus pages of dcgm-exporter."""
