"""Starts a job's nodes as local processes or on Ray, and restarts the ones that die."""
