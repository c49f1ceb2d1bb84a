"""A shard's columns of the tables, and the arithmetic on them. It may import `text`."""
