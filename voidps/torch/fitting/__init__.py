"""What the integrations with training libraries have in common. It imports no such library.

`groups` makes a library's `DataLoader` into something that a job can lease out, `clock` counts the
job's steps as DDP would, and `fit` ties both to the module sync. `seat` says where a process
stands before it has joined.
"""
