"""Finding a NaN or an infinity among gradients, at the cost of one read of them."""

import cmath
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim import Optimizer


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def first_non_finite(parameters: Iterable[Tensor]) -> Tensor | None:
    """The first parameter whose gradient is not finite. It waits for each device once."""
    gradients = [
        (parameter, gradient._values() if gradient.is_sparse else gradient)
        for parameter in parameters
        if (gradient := parameter.grad) is not None
    ]
    sums: dict[torch.device, list[Tensor]] = defaultdict(list)
    for _, gradient in gradients:
        sums[gradient.device].append(gradient.sum())
    if all(cmath.isfinite(sum(torch.stack(parts).tolist())) for parts in sums.values()):
        return None
    # Finite numbers can have an infinite sum, above all in float16.
    return next((p for p, gradient in gradients if not gradient.isfinite().all()), None)
