"""Which worker trains on which samples. These are plain state machines; they import only `wire`.

The `table` is part of the log's ledger. The master's `lessor` changes it, at the request of each
worker's `tenant`. docs/data.md gives the rules as a user meets them.
"""
