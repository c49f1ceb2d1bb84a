"""Where and how a node's process runs: here, or on Ray. It imports `nodes` and `endings`."""
