"""A worker's way from a corpus to frames of windows. It may import `files`, but not `shard`."""
