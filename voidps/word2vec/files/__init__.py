"""Corpora and vector files on disk. It imports neither `text`, `shard` nor numba."""
