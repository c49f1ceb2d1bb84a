"""Training tables that one process holds whole. It may import `files`, `text` and `shard`."""
