"""A node's arrays, and its files: checkpoints and the output folder. It imports no sibling."""
