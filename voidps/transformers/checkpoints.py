"""What a resumed run takes from the library's checkpoints: which is the best, and the logs."""

from pathlib import Path

from transformers import TrainerState
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

_RUN_FILE = "voidps_run.txt"
_RECALLED = ("best_metric", "best_global_step", "best_model_checkpoint", "log_history")


def mark_checkpoint(folder: str, step: int, run: str) -> None:
    """As complete, and as this run's: the folder may hold an earlier run's checkpoints too."""
    Path(folder, f"{PREFIX_CHECKPOINT_DIR}-{step}", _RUN_FILE).write_text(run)


def recall_history(state: TrainerState, folder: str, run: str) -> None:
    """From the run's last checkpoint up to `state`'s step, if it has one."""
    marks = Path(folder).glob(f"{PREFIX_CHECKPOINT_DIR}-*/{_RUN_FILE}")
    paths = (mark.with_name(TRAINER_STATE_NAME) for mark in marks if mark.read_text() == run)
    saved = (TrainerState.load_from_json(str(path)) for path in paths)
    earlier = [each for each in saved if each.global_step <= state.global_step]
    if last := max(earlier, key=lambda each: each.global_step, default=None):
        for name in _RECALLED:
            setattr(state, name, getattr(last, name))
