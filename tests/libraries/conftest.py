import contextlib
import threading

import pytest
import torch
import transformers.trainer
from accelerate.state import GradientState
from lightning.pytorch.utilities import rank_zero_only


@pytest.fixture(autouse=True)
def workers_as_threads(monkeypatch):
    """The libraries keep some state for the process, which a worker must have for itself."""
    torch.set_num_threads(1)
    monkeypatch.setattr(rank_zero_only, "rank", 0)
    own = threading.local()

    class OwnState:
        def __get__(self, instance, owner):
            return vars(own).setdefault("state", {})

    monkeypatch.setattr(GradientState, "_shared_state", OwnState())
    # What one thread allows torch.load for a moment, the other would take away.
    with transformers.trainer.safe_globals():
        monkeypatch.setattr(transformers.trainer, "safe_globals", contextlib.nullcontext)
        yield
