"""What a driver is and may use, and how its hooks are run. It may import `storage/`."""
