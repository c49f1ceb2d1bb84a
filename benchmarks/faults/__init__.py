"""What voidps does under faults and long load: `python -m benchmarks.faults ROW`."""
