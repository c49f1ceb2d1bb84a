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
Dimensions = Annotated[PositiveCount, Field(le=65_536)]
Negatives = Annotated[Count, Field(le=1000)]
Rate = Annotated[float, Field(gt=0, le=1)]
Exponent = Annotated[float, Field(ge=-10, le=10)]
Seed = Annotated[Count, Field(lt=2**63)]


class Word2VecOptions(DriverOptions):
    corpus: _Path | None = None
    """None in a job whose script brings the sentences, with `Word2Vec(config=...)`."""
    vectors: _Path | None = None
    save_model: _Path | None = None
    from_model: _Path | None = None
    init: _Path | None = None
    keep_init_words: bool = False
    encoding: str = "utf-8"
    hs: bool = False
    negative: Negatives = 5
    dimensions: Dimensions = 100
    window: Annotated[PositiveCount, Field(le=MAX_WINDOW)] | Literal["all"] = 5
    min_count: Count = 5
    sample: Annotated[float, Field(ge=0, lt=1)] = 1e-3
    epochs: PositiveCount = 5
    alpha: Rate = 0.025
    ns_exponent: Exponent = 0.75
    seed: Seed = 1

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

    @model_validator(mode="after")
    def _has_one_start(self) -> Self:
        if self.init and self.from_model:
            raise ValueError(f"give {setting('init')} or {setting('from_model')}, not both")
        if self.keep_init_words and not self.init:
            raise ValueError(f"{setting('keep_init_words')} needs {setting('init')}")
        return self

    @model_validator(mode="after")
    def _files_have_a_corpus(self) -> Self:
        for key in ("vectors", "save_model", "from_model", "init"):
            if self.corpus is None and getattr(self, key):
                raise ValueError(f"`{key}` needs `corpus`: the file or folder to train on")
        return self

    def results(self, output: Path | None) -> list[Path]:
        return [path for path in (self.vectors_path(output), self.save_model) if path]

    def vectors_path(self, output: Path | None) -> Path | None:
        """Where the vectors go, in a job whose output folder is `output`."""
        return self.vectors or (output and output / "vectors.bin")
