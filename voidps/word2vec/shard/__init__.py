"""The tables, whole or a shard's columns, and the arithmetic on them. It may import `text`."""
