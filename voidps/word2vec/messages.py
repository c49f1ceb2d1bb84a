"""What word2vec's nodes say to each other. No vector crosses the network in training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from voidps import TrainingMessage, VoidMessage
from voidps.word2vec.arrays import Floats, Ids, Longs
from voidps.word2vec.place import Mark
from voidps.word2vec.settings import Settings
from voidps.word2vec.vocabulary import Vocabulary


@dataclass(frozen=True)
class WindowsRequest(TrainingMessage):
    """Window p predicts `words[p]` from the next `sizes[p]` of `contexts`.

    The reply is the mean loss of a prediction.
    """

    words: Ids
    sizes: Ids
    contexts: Ids
    alpha: float
    seed: int
    """Every shard draws the same negatives from it."""
    in_flight: int = 1
    """How many requests like this one the whole job has under way at a time."""
    mark: Mark | None = None
    """Its place in the corpus. A request with a mark is trained once, however often it is sent."""


@dataclass(frozen=True)
class SkipGramRequest(WindowsRequest):
    """Each context word predicts the centre word."""


@dataclass(frozen=True)
class CbowRequest(WindowsRequest):
    """The mean of the context words predicts the centre word."""


@dataclass(frozen=True, eq=False)
class DotRequest(TrainingMessage):
    """From the shard that took a frame to all: give your part of its dot products."""

    requests: Sequence[WindowsRequest]


@dataclass(frozen=True)
class _Query(TrainingMessage):
    """A request that does not count as an update."""

    is_query = True


@dataclass(frozen=True)
class CreateTables(_Query):
    """From the worker that has counted the corpus."""

    vocabulary: Vocabulary


@dataclass(frozen=True)
class OpenTables(_Query):
    """From the same worker, once the tables have their first values."""


@dataclass(frozen=True)
class PlaceRequest(_Query):
    """Answered with a `PlaceReply`."""

    rank: int
    workers: int
    """Among how many the worker thinks that the corpus is divided."""


@dataclass(frozen=True)
class PlaceReply(VoidMessage):
    place: dict[str, Any] | None
    """The worker's `Place`, or None until the tables are open."""
    sets_up: bool = False
    """The first worker to ask counts the corpus and opens the tables. If it goes, the next does."""


@dataclass(frozen=True)
class VocabularyRequest(_Query):
    """Answered with a `VocabularyReply`."""


@dataclass(frozen=True)
class VocabularyReply(VoidMessage):
    vocabulary: Vocabulary | None
    """None until the tables are open."""


@dataclass(frozen=True)
class RowRequest(_Query):
    word: str


@dataclass(frozen=True)
class NearestRequest(_Query):
    """Answered with up to `count` pairs of word and cosine, the closest first."""

    word: str
    count: int


@dataclass(frozen=True)
class LendTables(_Query):
    """From a script that owns its tables, before each epoch. They replace any lent earlier."""

    settings: Settings
    counts: Longs
    tree: Ids | None


@dataclass(frozen=True)
class LendRows(_Query):
    name: str
    start: int
    values: Floats


@dataclass(frozen=True)
class ReturnRows(_Query):
    """Answered with those rows of a lent table."""

    name: str
    start: int
    stop: int
