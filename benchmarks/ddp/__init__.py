"""voidps beside DistributedDataParallel: `python -m benchmarks.ddp --help`."""

import os

# Workers have one thread each and are forked, so no library may start a pool on import.
for _variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[_variable] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"
