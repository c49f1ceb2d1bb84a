"""What voidps does under faults and long load. The row chaos needs root."""

from benchmarks import harness
from benchmarks.faults.adoption import adoption
from benchmarks.faults.chaos import chaos
from benchmarks.faults.recovery import recovery
from benchmarks.faults.scale import scale
from benchmarks.faults.soak import soak

if __name__ == "__main__":
    rows = {row.__name__: row for row in (adoption, chaos, recovery, scale, soak)}
    harness.run_rows(harness.parser(__doc__), rows)
