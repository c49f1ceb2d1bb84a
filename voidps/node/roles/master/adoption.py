"""How a master without files learns which run it leads: from the workers that hold it.

They may hold the only copies, so nothing here may end one. Nobody is answered until the run is
settled, and a worker that is turned away meanwhile is told to keep dialling.
"""

import logging

from voidps.errors import ConfigurationError, HandshakeError, PeerLostError
from voidps.node.peers import NodeRole, Peer
from voidps.node.plugin.context import NodeCore
from voidps.node.plugin.hooks import Drivers
from voidps.node.protocol import Hello
from voidps.node.roles.handshake import Greeter
from voidps.node.roles.master.run_files import Beginning, RunFiles
from voidps.node.storage.output import RankRecord, RunRecord

logger = logging.getLogger("voidps")


class Adoption:
    def __init__(self, core: NodeCore, drivers: Drivers, greeter: Greeter, files: RunFiles) -> None:
        self.has_adopted = False
        self._config, self._life, self._identity = core.config, core.life, core.identity
        self._drivers, self._greeter, self._files = drivers, greeter, files
        self._holders: dict[Peer, Hello] = {}
        self._newcomers: set[str] = set()
        self._is_settled = False

    @property
    def lacks_the_model(self) -> bool:
        """Whether the run is adopted, and its model is still only on the workers."""
        return self.has_adopted and self._drivers.figures()[0].model_bytes is None

    def may_hold_last_copy(self, hello: Hello) -> bool:
        if hello.role is not NodeRole.WORKER or not hello.run or hello.shards:
            return False
        if hello.run == self._identity.run:
            return self.lacks_the_model
        # Without an output, it is only a job that was started again. With one, a disk may be lost.
        may_be_lost = self._config.output is not None or self.has_adopted
        return may_be_lost and hello.run not in self._files.archived_runs

    async def hold(self, hello: Hello, address: str) -> None:
        """Keep a node waiting until `settle`."""
        if not self._is_settled and hello.role is NodeRole.WORKER:
            if hello.run:
                self._holders[Peer(hello.node, hello.role, hello.rank, address)] = hello
            elif not hello.is_observer:
                self._newcomers.add(hello.node)
            self._life.wake()
        await self.until_settled()

    async def until_settled(self) -> None:
        await self._life.until(lambda: self._is_settled)

    def settle(self) -> None:
        self._is_settled, self._holders, self._newcomers = True, {}, set()
        self._life.wake()

    async def find_run(self, beginning: Beginning, address: str) -> RunRecord | None:
        """For a master that has found none in its files."""
        config, obstacle = self._config, self._obstacle()
        if beginning is Beginning.ADOPTED:
            if obstacle is not None:
                raise ConfigurationError(f"this job's runs cannot be adopted: {obstacle}")
            await self._require_holder(address)
        elif beginning is Beginning.RESUMED and obstacle is None:
            # A launcher has restarted it. It has lost its files, or never wrote any.
            await self._life.wait(
                lambda: self._holders or len(self._newcomers) >= config.workers,
                config.failure_timeout,
            )
        else:
            return None
        return await self._gather() if self._holders else None

    def _obstacle(self) -> str | None:
        if self._config.shards:
            return "it has shards, whose tables no worker holds"
        drivers = self._drivers.provider.drivers
        if needy := [type(each).__name__ for each in drivers if not each.recovers_from_peers]:
            return f"no worker holds the tables of {', '.join(needy)}"
        return None

    async def _require_holder(self, address: str) -> None:
        timeout = self._config.connect_timeout
        logger.warning("the master is listening at %s for the workers of a run to adopt", address)
        if not await self._life.wait(lambda: self._holders, timeout):
            new = f" ({len(self._newcomers)} new ones did)" if self._newcomers else ""
            raise PeerLostError(
                f"there is no run to adopt: no worker that holds one dialled {address} in "
                f"{timeout:g} s{new}. They dial their job's `master` for `rejoin_timeout` after "
                "losing it, so that address has to lead to this machine"
            )

    async def _gather(self) -> RunRecord:
        # There is no list of the members, so all get the time in which they would miss a master.
        timeout = self._config.failure_timeout
        logger.warning(
            "%s holds a run; waiting %g s for others", next(iter(self._holders)), timeout
        )
        await self._life.wait(lambda: False, timeout)
        runs: dict[str, list[str]] = {}
        for peer, hello in self._holders.items():
            runs.setdefault(hello.run, []).append(str(peer))
        if len(runs) > 1:
            each = "; ".join(f"run {run}: {', '.join(peers)}" for run, peers in runs.items())
            raise ConfigurationError(
                f"workers of {len(runs)} runs dial this master ({each}). Stop all but those of one "
                "run, and adopt again"
            )
        seats = {}
        for peer, hello in self._holders.items():
            try:
                self._greeter.check_job(hello)
            except HandshakeError as error:
                raise ConfigurationError(f"cannot adopt the run of {peer}: {error}") from None
            if peer.rank is not None:
                seats[peer.rank] = RankRecord(
                    peer.rank, peer.id, hello.launch_token, is_linked=True
                )
        [run], self.has_adopted = runs, True
        logger.warning("adopting run %s from the ranks %s", run, sorted(seats))
        generation = max(hello.generation for hello in self._holders.values())
        return RunRecord(run, generation, seats=list(seats.values()))
