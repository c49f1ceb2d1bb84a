"""Feeding the log to readers, which the master and relays both do. It builds on `log/`."""
