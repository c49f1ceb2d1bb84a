"""A request, from its sender through the shards and back. It may import `plugin/`, `storage/`."""
