"""Training libraries that drive a `DistributedOptimizer` without knowing of its job."""

import traceback
import warnings

_REMEDIES = {
    "transformers.trainer": ("Trainer", "use voidps.transformers.Trainer with a plain optimizer"),
    "lightning.pytorch": ("Lightning", "use voidps.lightning.VoidStrategy with a plain optimizer"),
    "pytorch_lightning": ("Lightning", "use voidps.lightning.VoidStrategy with a plain optimizer"),
    "lightning.fabric": ("Fabric", "take the batches from voidps.torch.ElasticLoader"),
    "accelerate.optimizer": ("Accelerate", "take the batches from voidps.torch.ElasticLoader"),
}
"""By module. Those that call the others come first."""


def warn_of_unsplit_data() -> None:
    """Call it from a step. It is no error, since the script may have split the data by rank."""
    callers = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)]
    for module, (library, remedy) in _REMEDIES.items():
        if any(caller.startswith(module) for caller in callers):
            warnings.warn(
                f"{library} knows nothing of this job, so every worker trains on the same batches "
                f"unless the script has split the data by rank. To have it split, {remedy}",
                RuntimeWarning,
                stacklevel=2,
            )
            return
