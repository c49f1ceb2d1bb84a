"""A worker's unsent progress, and its encoding as quanta (Strom 2015).

There is no residual array. The residual is `local - shared - own updates on their way`, worked out
where it is needed, so making an update only reads, and a failed attempt changes nothing.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from voidps.compression import ThresholdCodec, require_finite
from voidps.replica import Array, LocalModel
from voidps.sharing.messages import SilentUpdatesMessage


class GradientsAccumulator:
    """Finds what the caller's `params` have gained over the shared model.

    Its methods take the shared model as flat float32 or float64 arrays, and at most two updates of
    its own that the shared model does not hold yet. `seed` fixes the sample behind each threshold.
    """

    def __init__(
        self,
        params: Mapping[str, Array] | LocalModel,
        buffers: Collection[str] = (),
        *,
        seed: int = 0,
    ) -> None:
        self.local = params if isinstance(params, LocalModel) else LocalModel(params, buffers)
        self.residual = 0.0
        """The residual's root mean square, as last sampled."""
        self._random = np.random.default_rng(seed)
        self._trainable: tuple[str, ...] | None = None

    def encode(
        self,
        shared: Mapping[str, Array],
        on_their_way: Sequence[SilentUpdatesMessage] = (),
        *,
        density: float = 0.002,
        threshold: float | None = None,
    ) -> SilentUpdatesMessage | None:
        """A quantum for each element whose residual reaches the threshold; None if none does.

        It is `ThresholdCodec.encode` on the trainable weights. Raises `NonFiniteUpdateError`.
        """
        if self._trainable != self.local.trainable:
            self._trainable = self.local.trainable
            self._codec = ThresholdCodec(self.local.layout, self._trainable)
        local, sent = self.local.weights, [update.payload for update in on_their_way]
        payload, self.residual = self._codec.encode(
            local, shared, sent, density=density, threshold=threshold, random=self._random
        )
        return SilentUpdatesMessage(payload) if len(payload) else None

    def require_finite(self, shared: Mapping[str, Array]) -> None:
        """Raise `NonFiniteUpdateError` if a trainable weight has newly become NaN or infinite."""
        require_finite(self.local.weights, shared, self.local.trainable)
