"""collbench against its peers."""
