"""What voidps does under faults and long load. The rows chaos and relays need root."""

from benchmarks import harness
from benchmarks.faults.adoption import adoption
from benchmarks.faults.chaos import chaos
from benchmarks.faults.recovery import recovery
from benchmarks.faults.relays import relays
from benchmarks.faults.scale import scale
from benchmarks.faults.soak import soak

if __name__ == "__main__":
    rows = {row.__name__: row for row in (adoption, chaos, recovery, relays, scale, soak)}
    parser = harness.parser(__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the row relays")
    harness.run_rows(parser, rows)
