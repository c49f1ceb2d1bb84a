"""The figures that the master keeps of each node, for the status, the metrics and the summary."""

from dataclasses import dataclass, field
from typing import Any

from voidps.errors import ProtocolError
from voidps.node.roles import NodeRole, Peer

_TOTALS = ("steps", "bytes_sent", "bytes_received")
"""These add up over the processes that have held a rank."""
_SHORTEST_INTERVAL = 0.5


@dataclass
class _Row:
    peer: Peer
    last_contact: float
    latest: dict[str, Any] = field(default_factory=dict)
    earlier: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_TOTALS, 0))
    rate: float = 0.0
    rate_base: tuple[float, int] | None = None

    def total(self, name: str) -> int:
        return self.earlier[name] + int(self.latest.get(name, 0))


class Statistics:
    def __init__(self) -> None:
        self._rows: dict[tuple[NodeRole, int], _Row] = {}

    def joined(self, peer: Peer, now: float) -> None:
        if peer.rank is None:
            return
        row = self._rows.setdefault((peer.role, peer.rank), _Row(peer, now))
        if row.peer.id != peer.id:
            row.earlier = {name: row.total(name) for name in _TOTALS}
            row.latest = {"figures": row.latest.get("figures", {})}
        row.peer, row.last_contact, row.rate_base = peer, now, None

    def reported(self, peer: Peer, report: dict[str, Any], now: float) -> None:
        counts_fit = all(type(report.get(name)) is int for name in _TOTALS)
        if not counts_fit or not isinstance(report.get("figures"), dict):
            raise ProtocolError(f"a report needs `figures` and the counts {_TOTALS}")
        if peer.rank is None or (row := self._rows.get((peer.role, peer.rank))) is None:
            return
        row.latest, row.last_contact = report, now
        since, steps = row.rate_base or (now, report["steps"])
        if now - since >= _SHORTEST_INTERVAL:
            row.rate = (report["steps"] - steps) / (now - since)
        if row.rate_base is None or now - since >= _SHORTEST_INTERVAL:
            row.rate_base = (now, report["steps"])

    def rows(self, role: NodeRole, silence: dict[str, float], now: float) -> list[dict[str, Any]]:
        """One for each rank. `silence` gives the seconds since each linked peer was heard."""
        ranks = sorted(rank for row_role, rank in self._rows if row_role is role)
        return [self._describe(self._rows[role, rank], silence, now) for rank in ranks]

    def _describe(self, row: _Row, silence: dict[str, float], now: float) -> dict[str, Any]:
        is_linked = row.peer.id in silence
        return (
            {"figures": {}, "lag": None, "compression": None, "residual": None}
            | row.latest
            | {name: row.total(name) for name in _TOTALS}
            | {
                "rank": row.peer.rank,
                "role": row.peer.role.value,
                "address": row.peer.address,
                "state": "serving" if is_linked else "gone",
                "steps_per_second": round(row.rate, 2) if is_linked else 0.0,
                "last_contact": round(silence.get(row.peer.id, now - row.last_contact), 3),
            }
        )
