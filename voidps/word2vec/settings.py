"""What decides how tables are trained, whether a job file or a Python call has chosen it."""

from dataclasses import dataclass
from typing import Self

from voidps.word2vec.options import Word2VecOptions

FINAL_ALPHA = 0.004  # of a job's first, as gensim's 0.0001 is of 0.025


@dataclass(frozen=True)
class Settings:
    """Whoever makes these has checked them."""

    cbow: bool
    hs: bool = False
    negative: int = 5
    dimensions: int = 100
    window: int | None = 5
    """None takes the whole line."""
    shrink_windows: bool = True
    sample: float = 1e-3
    epochs: int = 5
    alpha: float = 0.025
    min_alpha: float = 0.0001
    ns_exponent: float = 0.75
    seed: int = 1

    @classmethod
    def of(cls, options: Word2VecOptions, cbow: bool) -> Self:
        return cls(
            cbow=cbow,
            hs=options.hs,
            negative=options.negative,
            dimensions=options.dimensions,
            window=None if options.window == "all" else options.window,
            sample=options.sample,
            epochs=options.epochs,
            alpha=options.alpha,
            min_alpha=options.alpha * FINAL_ALPHA,
            ns_exponent=options.ns_exponent,
            seed=options.seed,
        )
