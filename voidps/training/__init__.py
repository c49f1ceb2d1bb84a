"""Training one model from Python: your own loop, or trainers that run it for you."""

from voidps.training.model_server import ModelParameterServer
from voidps.training.parallel import ParallelWrapper
from voidps.training.pool import FitProgress
from voidps.training.trainable import TrainableModel
from voidps.training.trainer import ParameterServerTrainer

__all__ = [
    "FitProgress",
    "ModelParameterServer",
    "ParallelWrapper",
    "ParameterServerTrainer",
    "TrainableModel",
]
