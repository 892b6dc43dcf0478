"""Pages of Prometheus's node_exporter."""
