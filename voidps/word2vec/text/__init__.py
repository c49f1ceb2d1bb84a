"""The way from a corpus or from sentences to windows. It may import `files`, but not `shard`."""
