"""Whether what a worker has sent may be used. Each of these raises `ProtocolError` if not."""

from voidps.errors import NonFiniteUpdateError, ProtocolError
from voidps.replica import dense
from voidps.replica.layout import Arrays
from voidps.replica.log.algorithm import Algorithm
from voidps.replica.log.entries import Counts, Update
from voidps.replica.model import buffers
from voidps.replica.model.shared import SharedModel


def check_counts(worker: str, progress: Counts) -> None:
    if progress.worker != worker:
        raise ProtocolError("a submission bears another worker's name")
    if not all(0 <= n < 2**63 for n in vars(progress).values() if isinstance(n, int)):
        raise ProtocolError("a submission's counts are out of range")


def check_contents(
    algorithm: Algorithm, update: Update | None, values: Arrays, shared: SharedModel
) -> None:
    if update is not None:
        algorithm.check(update, shared.layout)
    dense.check_fit(values, shared.layout.buffers)
    try:
        buffers.require_finite(values, shared)
    except NonFiniteUpdateError:
        raise ProtocolError("an update's buffers hold NaN or infinity") from None
