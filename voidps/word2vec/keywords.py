"""The keywords of gensim's `Word2Vec` that a model keeps, and what they mean for training."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from voidps import ConfigurationError, Count, PositiveCount
from voidps.word2vec.options import MAX_WINDOW, Dimensions, Exponent, Negatives, Rate, Seed
from voidps.word2vec.options import Word2VecOptions as Options
from voidps.word2vec.settings import FINAL_ALPHA, Settings

_Switch = Annotated[int, Field(ge=0, le=1)]
_AS_OPTIONS = (
    "window",
    "min_count",
    "sample",
    "epochs",
    "alpha",
    "negative",
    "ns_exponent",
    "seed",
)
_ONLY_IN_PYTHON = ("sorted_vocab", "comment", "max_final_vocab", "shrink_windows")


class Keywords(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    vector_size: Dimensions
    alpha: Rate
    window: PositiveCount | Literal["all"]
    min_count: Count
    sample: Annotated[float, Field(ge=0)]
    seed: Seed
    min_alpha: Annotated[float, Field(ge=0, le=1)]
    sg: _Switch
    hs: _Switch
    negative: Negatives
    ns_exponent: Exponent
    epochs: PositiveCount
    workers: PositiveCount = 3
    sorted_vocab: _Switch = 1
    compute_loss: bool = False
    comment: str | None = None
    max_final_vocab: PositiveCount | None = None
    shrink_windows: bool = True

    @model_validator(mode="after")
    def _has_an_objective(self) -> Self:
        if not self.negative and not self.hs:
            raise ValueError("nothing would be trained: `negative` and `hs` are both 0")
        return self

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        plain = {key: _plain(value) for key, value in given.items()}
        try:
            return cls.model_validate(plain)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            for key in first["loc"][:1]:
                cause = f"{key}={plain.get(str(key))!r}: {cause}"
            raise ConfigurationError(cause) from None

    @classmethod
    def of(cls, options: Options, cbow: bool) -> Self:
        return cls(
            vector_size=options.dimensions,
            min_alpha=Settings.of(options, cbow).min_alpha,
            sg=not cbow,
            hs=options.hs,
            **{key: getattr(options, key) for key in _AS_OPTIONS},
        )

    def options(self, words: int) -> dict[str, Any]:
        """As a job's driver has them, for a model whose counts add up to `words`."""
        return {key: getattr(self, key) for key in _AS_OPTIONS} | {
            "dimensions": self.vector_size,
            "hs": bool(self.hs),
            "window": self._reach or "all",
            "sample": self._share(words),
        }

    def beyond_options(self) -> dict[str, Any]:
        """Those that were set in Python, and that a run on a corpus file has no option for."""
        lost = self.model_dump(include=set(_ONLY_IN_PYTHON), exclude_defaults=True)
        is_usual = self.min_alpha in (Settings.min_alpha, self.alpha * FINAL_ALPHA)
        return lost if is_usual else lost | {"min_alpha": self.min_alpha}

    def settings(self, words: int, trainings: int = 0) -> Settings:
        """Each of a model's `trainings` draws other windows and negatives."""
        return Settings(
            cbow=not self.sg,
            hs=bool(self.hs),
            negative=self.negative,
            dimensions=self.vector_size,
            window=self._reach,
            shrink_windows=self.shrink_windows,
            sample=self._share(words),
            epochs=self.epochs,
            alpha=self.alpha,
            min_alpha=self.min_alpha,
            ns_exponent=self.ns_exponent,
            seed=(self.seed + (trainings << 32)) % 2**63,
        )

    @property
    def tables(self) -> tuple[str, ...]:
        return ("syn0",) + ("syn1neg",) * bool(self.negative) + ("syn1",) * self.hs

    @property
    def _reach(self) -> int | None:
        """A huge window is how gensim is told to take whole sentences."""
        return None if self.window == "all" or self.window > MAX_WINDOW else self.window

    def _share(self, words: int) -> float:
        """From 1 on, gensim's `sample` is a count. A share of 1 thins nothing out, as 0 does."""
        if self.sample < 1:
            return self.sample
        share = int(self.sample * (3 + math.sqrt(5)) / 2) / max(words, 1)
        return share if share < 1 else 0


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
