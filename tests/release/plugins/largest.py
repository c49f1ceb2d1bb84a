"""A driver from the manual of the release, which has to work unchanged."""

from dataclasses import dataclass

import numpy as np

from voidps import ProtocolError
from voidps.replica import ReplicaDriver, Update, dense


@dataclass(frozen=True)
class Largest(Update):
    places: dict[str, np.ndarray]
    values: dict[str, np.ndarray]


class TopTenth(ReplicaDriver):
    target_message_class = Largest

    def share(self, work, occasion):  # on a worker; raises NonFiniteUpdateError for us
        unsent = dense.difference(work.local.weights, work.shared.weights, work.local.trainable)
        for update in work.on_their_way:
            self.add(update, unsent, -1)
        places = {name: np.argsort(-abs(a))[: 1 + a.size // 10] for name, a in unsent.items()}
        return Largest(places, {name: unsent[name][places[name]] for name in places})

    def add(self, update, weights, factor):  # on every copy
        for name, places in update.places.items():
            weights[name][places] += factor * update.values[name]

    def check(self, update, layout):  # on the master, before anything changes
        for name, places in update.places.items():
            size, values = layout.weights[name].flat_size, update.values[name]
            if not (((places >= 0) & (places < size)).all() and np.isfinite(values).all()):
                raise ProtocolError(f"the update does not fit {name!r}")
