"""PyTorch on voidps. This package needs the extra `torch`.

`sync` ties a module to a job, and `optimizer` is its face. `changes/` notices what a script does
to the module, and `device/` keeps weights on a GPU. `data/` shares a data set out, and `fitting/`
builds a training library's loop on that. It imports `blocking` and below.
"""

from voidps.torch.adapter import ModuleAdapter
from voidps.torch.data.loader import ElasticLoader
from voidps.torch.optimizer import DistributedOptimizer

__all__ = ["DistributedOptimizer", "ElasticLoader", "ModuleAdapter"]
