"""Hugging Face's `Trainer` on voidps. This package needs the extra `transformers`.

It translates the library's hooks for `voidps.torch.fitting`.
"""

from voidps.torch.fitting.seat import hide_torchrun
from voidps.transformers.trainer import Trainer

__all__ = ["Trainer"]

# `TrainingArguments` would make a process group, before any `Trainer` could prevent it.
hide_torchrun()
