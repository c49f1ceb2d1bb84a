"""Starts a job's nodes, and restarts those that die. `job` is the way in; it may import `node`."""
