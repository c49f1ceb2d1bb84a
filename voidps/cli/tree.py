"""Who is linked to whom in a job's status: the master, its relays, and the nodes behind each."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from voidps.node import JobStatus, NodeStatus


@dataclass(eq=False)
class Branch:
    """The master or a relay, with the nodes that are linked to it."""

    node: NodeStatus
    depth: int
    workers: list[NodeStatus]
    relays: list["Branch"]

    @cached_property
    def all_workers(self) -> list[NodeStatus]:
        return [worker for branch in self.walk() for worker in branch.workers]

    def walk(self) -> Iterator["Branch"]:
        """Each branch before those behind it."""
        waiting = [self]
        while waiting:
            yield (branch := waiting.pop())
            waiting += reversed(branch.relays)


def tree_of(status: JobStatus) -> Branch:
    """Every node appears once. A node that has gone may name a relay that leads nowhere by now."""
    unplaced = {relay.rank: relay for relay in status.relays}
    workers, relays = defaultdict(list), defaultdict(list)
    for worker in status.workers:
        workers[worker.relay if worker.relay in unplaced else None].append(worker)
    for relay in unplaced.values():
        relays[relay.relay].append(relay)

    root = Branch(status.master, 0, workers.pop(None, []), [])
    waiting = [(root, relay) for relay in reversed(relays[None])]
    while unplaced:
        parent, relay = waiting.pop() if waiting else (root, next(iter(unplaced.values())))
        if unplaced.pop(relay.rank, None) is not None:
            branch = Branch(relay, parent.depth + 1, workers[relay.rank], [])
            parent.relays.append(branch)
            waiting += [(branch, behind) for behind in reversed(relays[relay.rank])]
    return root
