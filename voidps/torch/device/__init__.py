"""Weights that lie on a GPU, as a worker's local model. It imports only `tensors` from `torch`.

`model` is its face. Everything is written in PyTorch operations, so CPU tensors can test it.
"""
