"""docs/wire.md is enough to write a client: this one uses nothing of voidps."""

import hashlib
import re
import struct
from pathlib import Path

import msgpack
import zmq
from zmq.utils import z85

from tests.transport.strangers import dealer
from tests.transport.worlds import on_sockets
from tests.wire.samples import CODEC

MANUAL = (Path(__file__).parents[2] / "docs" / "wire.md").read_text(encoding="utf-8")


@on_sockets
async def test_a_client_written_from_the_manual(world):
    master = await world.node("master", secret="open sesame")
    address = await master.listen("127.0.0.1:0")
    seed = hashlib.scrypt(b"open sesame", salt=b"voidps curve 1", n=16384, r=8, p=1, dklen=64)
    keys = {
        "curve_serverkey": zmq.curve_public(z85.encode(seed[:32])),
        "curve_publickey": zmq.curve_public(z85.encode(seed[32:])),
        "curve_secretkey": z85.encode(seed[32:]),
    }
    header = msgpack.packb([3, ["Batch", [["<u2", 1, 2]], "a", 3]])
    stream = struct.pack("<IQQ", 2, len(header), 4) + header + b"\1\0\2\0"
    async with dealer(address, **keys) as socket:
        await socket.send(b"voidps\3link id!" + bytes(8) + struct.pack("<IdQI", 1, 60, 0, 1000))
        kind, _, timeout, received, _ = struct.unpack("<B8sdQI", await socket.recv())
        assert (kind, timeout, received) == (3, 60, 0)
        await socket.send(struct.pack("<BQQI", 2, 0, 0, 1000) + stream)
        assert struct.unpack("<BQQI", await socket.recv())[:3] == (1, 0, len(stream))
        link = await master.accept()
        batch = CODEC.decode(await link.receive())
        assert (batch.x.tolist(), batch.originator_id, batch.task_id) == ([[1, 2]], "a", 3)
        await link.close()
        assert await socket.recv() == b"\4\0"


def test_the_in_memory_example_runs():
    (example,) = [c for c in re.findall(r"```python\n(.*?)```", MANUAL, re.S) if "simulated" in c]
    exec(example, {})
