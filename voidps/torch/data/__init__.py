"""Data that follows the workers.

`loader` is the public face, and `batches` puts a `DataLoader` on the leases, which it gets from
one of the two `sources`. The bookkeeping itself is in `voidps.replica.leases`.
"""
