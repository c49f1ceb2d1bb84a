"""Letters on two sites, each a network namespace with a relay and half of the workers.

A far site's one link is shaped by `tc`, and a TCP proxy on the master's host adds its delay. Its
bytes are those of the interface, headers included. A worker's are those that its own link counts.
"""

import asyncio
import tempfile
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict, dataclass
from multiprocessing.synchronize import Barrier
from pathlib import Path
from statistics import mean

from benchmarks.ddp import letters
from benchmarks.ddp.job import WARM_UP, Figures, Outcome, fork_all, serve, work
from benchmarks.ddp.job import Job as Training
from benchmarks.ddp.methods import FORK, Listener, Meeting, Voidps
from benchmarks.ddp.workloads import Letters
from benchmarks.delay import delaying_proxy
from benchmarks.harness import header, line, sized
from benchmarks.network import hosts
from voidps import NodeRole, VoidConfiguration, VoidParameterServer

RATE, DELAY = "10mbit", sized(0.05, 0.005)


@dataclass(frozen=True)
class Layout:
    title: str
    far_sites: int
    """The other site, if there is one, shares the master's host."""
    has_relays: bool = True


LAYOUTS = {
    "near": Layout("the master at one site", 1),
    "apart": Layout("the master apart from both", 2),
    "star": Layout("the master at one site, no relays", 1, has_relays=False),
}


@dataclass(frozen=True, kw_only=True)
class Site(Voidps):
    """The method of one site's nodes."""

    way_to_master: Listener
    relay: Listener | None

    def configuration(self, meeting: Meeting, master: str) -> VoidConfiguration:
        relay = self.relay and self.relay.address()
        return self._job(meeting).replace(relay=relay)

    def run_relay(self, meeting: Meeting, listener: Listener) -> None:
        listener.host.enter()
        config = self._job(meeting).replace(relay=f"{listener.host.ip}:0")

        async def pass_on() -> None:
            async with VoidParameterServer(config, NodeRole.RELAY) as relay:
                listener.announce(relay.address)
                await relay.finish()

        asyncio.run(pass_on())

    def _job(self, meeting: Meeting) -> VoidConfiguration:
        return super().configuration(meeting, self.way_to_master.address())


def two_sites(options: Namespace) -> None:
    """The share of the gap and an uplink's bytes, beside the same workers on fast links."""
    workloads, method = letters.workloads_of(options, workers=sized(8, 2)), options.driver
    title = (
        f"Letters, 2 sites of {workloads[0].workers // 2}, {RATE}, {1e3 * DELAY:.0f} ms each way"
    )
    traffic = "KB a round on an uplink", "Of one worker", "Times"
    header(title, "Loss", "Seeds", "Share", "Seeds", *traffic, *letters.PACE)
    fast = [options.results.whole(method, workload, "unshaped") for workload in workloads]
    quality = letters.quality(options, workloads, fast)
    line("fast links, no relays", *quality, *[""] * len(traffic), *letters.pace(fast))
    for layout in (LAYOUTS[name] for name in options.layouts):
        outcomes = [_outcome(options, method, workload, layout) for workload in workloads]
        far = [_far_workers(outcome, layout) for outcome in outcomes]
        uplink, own = map(mean, zip(*map(_bytes_a_round, far, workloads), strict=True))
        cells = f"{uplink / 1e3:.1f}", f"{own / 1e3:.1f}", f"{uplink / own:.2f}"
        quality = letters.quality(options, workloads, outcomes)
        line(layout.title, *quality, *cells, *letters.pace(map(Outcome, far)))


def _outcome(options: Namespace, method: Voidps, workload: Letters, layout: Layout) -> Outcome:
    key = repr((method, workload, layout, RATE, DELAY))
    kept = options.results.kept(key, "voidps", lambda: _run(method, workload, layout))
    return Outcome([Figures(**each) for each in kept])


def _run(method: Voidps, workload: Letters, layout: Layout) -> list[dict[str, object]]:
    method.prepare()
    model, half = workload.model(), workload.workers // 2
    with (
        tempfile.TemporaryDirectory() as folder,
        hosts(1 + layout.far_sites, RATE, {0: "unshaped"}) as places,
    ):
        meeting = Meeting(Path(folder), places[0], workload.workers)
        proxy, workers = Listener(places[0]), []
        servers = [(serve, Training(method, workload), meeting)]
        for number, host in enumerate(places[-2:]):
            is_far = number >= 2 - layout.far_sites
            relay = Listener(host) if layout.has_relays else None
            way = proxy if is_far else meeting
            site = Site(method.driver, method.options, way_to_master=way, relay=relay)
            ranks = range(half, workload.workers) if number else range(half)
            workers += [(work, Training(site, workload), meeting, host, r, model) for r in ranks]
            servers += [(site.run_relay, meeting, relay)] if relay else []
        all_gone = FORK.Barrier(len(servers) + 1)  # their last words pass the proxy
        nodes = [*workers, *((_then_wait, all_gone, *server) for server in servers)]
        figures = fork_all([*nodes, (_delay, meeting, proxy, all_gone)])
        return [asdict(each) for each in figures[: len(workers)]]


def _then_wait(barrier: Barrier, function: Callable[..., object], *arguments: object) -> None:
    function(*arguments)
    barrier.wait()


def _delay(meeting: Meeting, proxy: Listener, all_gone: Barrier) -> None:
    proxy.host.enter()
    with delaying_proxy(meeting.address(), DELAY) as address:
        proxy.announce(address)
        all_gone.wait()


def _far_workers(outcome: Outcome, layout: Layout) -> list[Figures]:
    return outcome.workers[0 if layout.far_sites == 2 else len(outcome.workers) // 2 :]


def _bytes_a_round(workers: list[Figures], workload: Letters) -> tuple[float, float]:
    """Both ways, on their sites' uplinks and on their own links, while they took their steps."""

    def growth(*keys: str) -> int:
        return sum(each.last_stats[key] - each.first_stats[key] for each in workers for key in keys)

    rounds = max(growth("rounds"), 1)
    uplinks = sum(each.bytes_a_step for each in workers) * (workload.steps - WARM_UP)
    return uplinks / rounds, growth("bytes_sent", "bytes_received") / rounds
