"""Speed of rackbench beside its peers. Run each script as `python -m perf.NAME`."""
