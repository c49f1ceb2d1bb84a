"""PyTorch on voidps. This package needs the extra `torch`.

`sync` ties a module to a job, and `optimizer` is its face. `data/` shares a data set out.
It imports `blocking` and below.
"""

from voidps.torch.adapter import ModuleAdapter
from voidps.torch.data.loader import ElasticLoader
from voidps.torch.optimizer import DistributedOptimizer

__all__ = ["DistributedOptimizer", "ElasticLoader", "ModuleAdapter"]
