"""A copy that follows the log. Alone it is an observer. It may import `role` and below."""
