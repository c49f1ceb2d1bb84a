"""The figures that the master keeps of each node, for the status, the metrics and the summary."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field

from pydantic import ValidationError

from voidps.errors import ProtocolError
from voidps.node.concurrency import now
from voidps.node.metrics.recorder import Recorder
from voidps.node.peers import NodeRole, Peer
from voidps.node.protocol import Report
from voidps.node.router import JOINERS, Router
from voidps.node.status import NodeState, NodeStatus

_TOTALS = ("steps", "bytes_sent", "bytes_received")
"""These add up over the processes that have held a rank."""
_SHORTEST_INTERVAL = 0.5


@dataclass
class _Row:
    peer: Peer
    last_contact: float
    latest: NodeStatus
    earlier: Counter[str] = field(default_factory=Counter)
    rate: float = 0.0
    rate_base: tuple[float, int] | None = None

    def totals(self) -> dict[str, int]:
        return {name: self.earlier[name] + getattr(self.latest, name) for name in _TOTALS}


class Reports:
    def __init__(self, router: Router, recorder: Recorder) -> None:
        self._links, self._recorder = router.links, recorder
        self._rows: dict[tuple[NodeRole, int], _Row] = {}
        router.route(Report, self._on_report, JOINERS)

    def joined(self, peer: Peer) -> None:
        if peer.rank is None:
            return
        row = self._rows.setdefault((peer.role, peer.rank), _Row(peer, now(), NodeStatus()))
        if row.peer.id != peer.id:
            row.earlier, row.latest = Counter(row.totals()), NodeStatus(figures=row.latest.figures)
        row.peer, row.last_contact, row.rate_base = peer, now(), None

    def keep_workers(self, ranks: Container[int]) -> None:
        kept = (key for key in self._rows if key[0] is not NodeRole.WORKER or key[1] in ranks)
        self._rows = {key: self._rows[key] for key in kept}

    def rows(self, role: NodeRole) -> dict[int, NodeStatus]:
        ranks = sorted(rank for row_role, rank in self._rows if row_role is role)
        return {rank: self._describe(self._rows[role, rank]) for rank in ranks}

    def _on_report(self, peer: Peer, report: Report) -> None:
        try:
            status = NodeStatus.model_validate(report.status)
        except ValidationError as error:
            raise ProtocolError(f"a report has a bad {error.errors()[0]['loc'][0]}") from None
        self._recorder.add(peer, report.reported)
        if peer.rank is None or (row := self._rows.get((peer.role, peer.rank))) is None:
            return
        row.latest, row.last_contact = status, now()
        since, steps = row.rate_base = row.rate_base or (now(), status.steps)
        if now() - since >= _SHORTEST_INTERVAL:
            row.rate = (status.steps - steps) / (now() - since)
            row.rate_base = (now(), status.steps)

    def _describe(self, row: _Row) -> NodeStatus:
        channel = self._links.channels.get(row.peer.id)
        seen = {
            "rank": row.peer.rank,
            "role": row.peer.role.value,
            "address": row.peer.address,
            "state": NodeState.SERVING if channel else NodeState.GONE,
            "steps_per_second": round(row.rate, 2) if channel else 0.0,
            "last_contact": round(channel.link.silence if channel else now() - row.last_contact, 3),
            "lag": row.latest.lag,
            "compression": row.latest.compression,
            "residual": getattr(row.latest, "residual", None),
            "figures": row.latest.figures,
        }
        if row.peer.via is not None:
            seen["relay"] = row.peer.via.rank
        return row.latest.model_copy(update=row.totals() | seen)
