"""gensim's callbacks, which need not inherit from its class."""

from collections.abc import Iterable
from typing import Any

from voidps import ConfigurationError

_EVENTS = ("on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end")


class Listeners:
    def __init__(self, callbacks: Iterable[Any] | None) -> None:
        if callbacks is not None and not isinstance(callbacks, Iterable):
            raise ConfigurationError("`callbacks` should be a list, even of one")
        self._callbacks = list(callbacks or ())
        for each in self._callbacks:
            if isinstance(each, type) or not any(hasattr(each, event) for event in _EVENTS):
                raise ConfigurationError(
                    f"a callback is an object with some of {', '.join(_EVENTS)}, not {each!r:.60}"
                )

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    def tell(self, event: str, model: object) -> None:
        for each in self._callbacks:
            if hasattr(each, event):
                getattr(each, event)(model)
