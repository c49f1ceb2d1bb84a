"""Word2vec on tables that are split by column among the shards.

Of the rest of voidps, it imports only public names.
"""

from voidps.word2vec.client import WordVectors
from voidps.word2vec.messages import CbowRequest, DotRequest, SkipGramRequest
from voidps.word2vec.trainer import CbowTrainer, SkipGramTrainer

__all__ = [
    "CbowRequest",
    "CbowTrainer",
    "DotRequest",
    "SkipGramRequest",
    "SkipGramTrainer",
    "WordVectors",
]
