"""The settings of a word2vec job. Its numbers have the defaults of gensim's `Word2Vec`."""

import io
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from voidps import Count, DriverOptions, PositiveCount

MAX_WINDOW = 10_000
"""Also the most tokens on a line under `window: all`, where work grows with their square."""


def setting(key: str) -> str:
    """For an error, which may be read by the user of a job file or of the command."""
    return f"`{key}` (--{key.replace('_', '-')})"


def _not_blank(value: Any) -> Any:
    if isinstance(value, str) and (not value.strip() or "\0" in value):
        raise ValueError(f"should be a path, not {value!r}")
    return value


_Path = Annotated[Path, BeforeValidator(_not_blank)]


class Word2VecOptions(DriverOptions):
    corpus: _Path | None = None
    """None in a job whose script brings the sentences, with `Word2Vec(config=...)`."""
    vectors: _Path | None = None
    init: _Path | None = None
    encoding: str = "utf-8"
    hs: bool = False
    negative: Annotated[Count, Field(le=1000)] = 5
    dimensions: Annotated[PositiveCount, Field(le=65_536)] = 100
    window: Annotated[PositiveCount, Field(le=MAX_WINDOW)] | Literal["all"] = 5
    min_count: Count = 5
    sample: Annotated[float, Field(ge=0, lt=1)] = 1e-3
    epochs: PositiveCount = 5
    alpha: Annotated[float, Field(gt=0, le=1)] = 0.025
    ns_exponent: Annotated[float, Field(ge=-10, le=10)] = 0.75
    seed: Annotated[Count, Field(lt=2**63)] = 1

    @field_validator("encoding")
    @classmethod
    def _is_a_text_encoding(cls, name: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), name)
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding, like utf-8 or latin-1") from None
        return name

    @model_validator(mode="after")
    def _has_an_objective(self) -> Self:
        if not self.negative and not self.hs:
            raise ValueError(
                f"nothing would be trained: {setting('negative')} is 0 and {setting('hs')} is off"
            )
        return self

    def vectors_path(self, output: Path | None) -> Path | None:
        """Where the vectors go, in a job whose output folder is `output`."""
        return self.vectors or (output and output / "vectors.bin")
