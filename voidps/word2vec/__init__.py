"""Word2vec: gensim's class, and the drivers, whose tables are split by column among the shards.

Of the rest of voidps, it imports only public names.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from voidps.word2vec.client import WordVectors
    from voidps.word2vec.messages import CbowRequest, DotRequest, SkipGramRequest
    from voidps.word2vec.model.word2vec import Word2Vec
    from voidps.word2vec.trainer import CbowTrainer, SkipGramTrainer

__all__ = [
    "CbowRequest",
    "CbowTrainer",
    "DotRequest",
    "SkipGramRequest",
    "SkipGramTrainer",
    "Word2Vec",
    "WordVectors",
]

_HOMES = {
    **dict.fromkeys(["CbowRequest", "DotRequest", "SkipGramRequest"], "messages"),
    **dict.fromkeys(["CbowTrainer", "SkipGramTrainer"], "trainer"),
    "Word2Vec": "model.word2vec",
    "WordVectors": "client",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """On first use, since a master needs no kernels, and one process needs no network."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return list(__all__)
