"""Training in one process, with no nodes. It may import `files`, `text` and `shard`."""
