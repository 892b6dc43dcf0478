"""Prometheus pages of dcgm-exporter, and the collector that also serves node_exporter."""
