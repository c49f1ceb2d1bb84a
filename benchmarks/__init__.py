"""voidps beside its peers. docs/benchmarks has the commands and the figures."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The workloads are those of the examples, which import each other by their bare names.
sys.path.append(str(ROOT / "examples"))
