"""A job whose driver counts its requests. Run as a module, this is its master."""

import asyncio
from dataclasses import dataclass

from voidps.config import VoidConfiguration
from voidps.node import BaseTrainer, NodeRole, VoidParameterServer
from voidps.wire import TrainingMessage


@dataclass(frozen=True)
class Count(TrainingMessage):
    pass


class Counter(BaseTrainer):
    target_message_class = Count
    count = 0

    async def pick_training(self, message):
        self.count += 1
        await self.finish_training(message, reply=self.count)


def configuration(address):
    drivers = {f"{__name__}:Counter": {}}
    return VoidConfiguration(master=address, workers=1, drivers=drivers, failure_timeout=60)


async def main():
    async with VoidParameterServer(configuration("127.0.0.1:0"), NodeRole.MASTER) as master:
        print(master.address, flush=True)
        print((await master.finish())["outcome"])


if __name__ == "__main__":
    asyncio.run(main())
