"""PyTorch on voidps. This package needs the extra `torch`."""

from voidps.torch.adapter import ModuleAdapter
from voidps.torch.optimizer import DistributedOptimizer

__all__ = ["DistributedOptimizer", "ModuleAdapter"]
