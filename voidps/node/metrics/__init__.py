"""Reported figures on their way from a node to metrics.jsonl and TensorBoard.

`figures` is the reporting node's side, and `recorder` the master's. It imports `storage/`.
"""
