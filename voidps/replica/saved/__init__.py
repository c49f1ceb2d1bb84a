"""A worker's own state on its own disk. It may import `log` and below, and knows no role."""
