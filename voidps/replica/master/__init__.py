"""The master, which orders the log and feeds it to readers. It may import `role` and below."""
