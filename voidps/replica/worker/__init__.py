"""A reader that also trains a model, and submits its progress. It may import `reader`."""
