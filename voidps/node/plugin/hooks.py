"""The drivers that run on this node, and what becomes of an error in one of their hooks."""

from typing import Any

from voidps.errors import DriverError, ProtocolError
from voidps.node.concurrency import as_void_error
from voidps.node.job import Tally
from voidps.node.lifecycle import Lifecycle
from voidps.node.peers import Peer
from voidps.node.plugin.driver import TrainingDriver
from voidps.node.plugin.provider import TrainerProvider
from voidps.wire import VoidMessage


class Drivers:
    """Whoever calls a hook holds the hook lock."""

    def __init__(self, provider: TrainerProvider, life: Lifecycle) -> None:
        self.provider = provider
        self.running: list[TrainingDriver] = []
        self._life = life

    async def tell(self, hook: str, *args: Any) -> None:
        for driver in self.running:
            await self.call(driver, hook, *args)

    async def call(self, driver: TrainingDriver, hook: str, *args: Any) -> None:
        try:
            await getattr(driver, hook)(*args)
        except Exception as error:
            if isinstance(error, ProtocolError) and hook == "on_message":
                raise
            self._life.fail(as_void_error(error, DriverError, f"{type(driver).__name__}.{hook}"))

    async def on_message(self, peer: Peer, message: VoidMessage) -> None:
        driver = self.provider.get_trainer(message)
        if driver not in self.running:
            raise ProtocolError(f"{type(driver).__name__} does not run on this node")
        await self.call(driver, "on_message", peer, message)

    def tally(self) -> Tally:
        total = Tally()
        for driver in self.running:
            try:
                total += type(driver).tally(driver)  # a plugin may have an attribute `tally`
            except Exception as error:
                raise DriverError(f"{type(driver).__name__}.tally raised {error!r}") from error
        return total

    def figures(self) -> tuple[Tally, dict[str, Any]]:
        """For display. That is not worth a job, so a failure to give them is shown among them."""
        statistics: dict[str, Any] = {}
        for driver in self.running:
            try:
                statistics |= {str(key): value for key, value in driver.statistics().items()}
            except Exception as error:
                statistics["error"] = f"{type(driver).__name__}.statistics raised {error!r}"
        try:
            tally = self.tally()
        except DriverError as error:
            return Tally(), statistics | {"error": str(error)}
        return tally, {**tally.details, **statistics}
