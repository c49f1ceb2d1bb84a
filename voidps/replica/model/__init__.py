"""The shared model and the caller's own. It imports only `dense` and `layout`, and knows no log."""
