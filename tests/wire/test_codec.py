import tracemalloc
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path
from typing import Annotated, ClassVar, NewType

import ml_dtypes
import msgpack
import numpy as np
import pytest

from tests.wire.samples import CODEC, FULL, Batch, Everything, Loose, Tree, describe, round_trip
from voidps.errors import ConfigurationError, ProtocolError
from voidps.wire import Frame, MessageCodec, VoidMessage, codec, message_bytes

READ_ONLY = np.arange(4.0)
READ_ONLY.flags.writeable = False

ARRAYS = {
    "0-d": np.array(1.5, np.float32),
    "empty": np.zeros((3, 0, 2), np.int16),
    "bool": np.array([True, False]),
    "complex": np.array([1 + 2j], np.complex64),
    "half": np.array([np.inf, np.nan], np.float16),
    "bfloat16": np.array([[1.5, -2]], ml_dtypes.bfloat16),
    "0-d bfloat16": np.array(3, ml_dtypes.bfloat16),
    "long long": np.arange(3, dtype=np.longlong),
    "big-endian": np.arange(5, dtype=">i4"),
    "strided": np.arange(20.0)[::-3],
    "transposed": np.arange(6).reshape(2, 3).T,
    "broadcast": np.broadcast_to(np.float32(2), (4,)),
    "read-only": READ_ONLY,
}


def header(name, *fields):
    return msgpack.packb([3, [name, list(fields)]])


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_arrays_keep_shape_type_and_value(array):
    decoded = round_trip(Batch(array)).x
    assert describe(decoded) == describe(array)
    assert decoded.flags.writeable


def test_an_unaligned_frame_gives_an_aligned_array():
    head, data = CODEC.encode(Batch(np.arange(4.0)))
    decoded = CODEC.decode([head, memoryview(bytearray(b"\0" + data))[1:]]).x
    assert decoded.flags.aligned
    assert decoded.tolist() == [0, 1, 2, 3]


def test_neither_direction_copies_an_array():
    array = np.arange(1000.0)
    assert np.shares_memory(CODEC.decode(CODEC.encode(Batch(array))).x, array)


@pytest.mark.parametrize(
    "message",
    [
        FULL,
        Everything(0),
        Everything(0, rate=-0.0),
        Everything(0, row=1),
        Everything(0, row=1.0),
        Everything(0, row=np.arange(2)),
        Frame([Batch(np.ones(2), task_id=1), Batch(np.zeros(1))], originator_id="me"),
        Loose({"a": [1, (2.5, None)], 7: FULL, "b": np.eye(2)}),
    ],
)
def test_round_trip(message):
    assert describe(round_trip(message)) == describe(message)


def test_numpy_scalars_become_plain_numbers():
    sent = Everything(np.int8(3), np.float32(0.5), np.True_, np.str_("a"), row=np.int64(4))
    assert describe(round_trip(sent)) == describe(Everything(3, 0.5, True, "a", row=4))
    loose = Loose({np.int64(1): [np.float64(2), ml_dtypes.bfloat16(3)]})
    assert describe(round_trip(loose)) == describe(Loose({1: [2.0, 3.0]}))


def test_the_header_is_as_documented_and_omits_defaults():
    assert CODEC.encode(Everything(5)) == [header("Everything", 5)]
    head, data = CODEC.encode(Batch(np.array([[1, 2]], "<u2"), originator_id="a", task_id=3))
    assert msgpack.unpackb(head) == [3, ["Batch", [["<u2", 1, 2]], "a", 3]]
    assert bytes(data) == b"\1\0\2\0"


def test_fifty_thousand_arrays_fit():
    decoded = round_trip(Loose({f"layer.{i}": np.array([i]) for i in range(50_000)}))
    assert decoded.value["layer.49999"] == [49_999]


def test_wrappers_of_types_and_fields_that_are_not_sent():
    @dataclass(frozen=True)
    class Wrapped(VoidMessage):
        kind: ClassVar[str] = "x"
        rank: NewType("Rank", int)
        size: Annotated[int, "bytes"] = field(kw_only=True)
        double: int = field(init=False)

        def __post_init__(self):
            object.__setattr__(self, "double", 2 * self.size)

    assert round_trip(Wrapped(1, size=4), MessageCodec([Wrapped])).double == 8


@pytest.mark.parametrize("hint", [Path, set[int], list[complex], dict[tuple[int], int], "Missing"])
def test_an_unsupported_field_is_refused_at_registration(hint):
    odd = make_dataclass("Odd", [("part", hint)], bases=(VoidMessage,), frozen=True)
    with pytest.raises(ConfigurationError, match=r"Odd\.part cannot be sent|Odd.*Missing"):
        MessageCodec([odd])


def test_a_forgotten_decorator_is_refused():
    class Bare(VoidMessage):
        x: int

    with pytest.raises(ConfigurationError, match=r"Bare\.x.*@dataclass"):
        MessageCodec([Bare])


def test_names_are_unique():
    namesake = make_dataclass("Batch", [], bases=(VoidMessage,), frozen=True)
    MessageCodec([Batch, Batch])
    with pytest.raises(ConfigurationError, match="two message classes are named Batch"):
        MessageCodec([Batch, namesake])
    with pytest.raises(ConfigurationError, match="another class"):
        CODEC.encode(namesake())
    with pytest.raises(ConfigurationError, match="not a subclass"):
        MessageCodec([Tree])


def endless():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        (Everything("3"), r"Everything\.count: expected int, got str"),
        (Everything(2**64), "Everything"),
        (Everything(0, rate=np.array(1.0)), "rate: expected float, got ndarray"),
        (Everything(0, names={"a"}), "names: expected a list or tuple, got set"),
        (Everything(0, by_rank={3: [0.5, "x"]}), r"by_rank\.3\.1: expected float, got str"),
        (Everything(0, task_id="7"), "task_id an int"),
        (Everything(0, mode="max"), r"mode: expected one of \['sum', 'mean'\]"),
        (Everything(0, weights=np.zeros(1)), "weights: expected an array of float32"),
        (Everything(0, names="abc"), "names: expected a list"),
        (Everything(0, row="1"), "row: expected float.*expected an array"),
        (Everything(0, tree=Tree([1])), r"tree\.leaf: expected an array, got list"),
        (Frame([Loose(1)]), "expected TrainingMessage, got Loose"),
        (Batch(np.array(["a"], object)), "arrays of type object"),
        (Batch(np.ma.masked_array([1], [True])), "mask"),
        (Loose({1.5: 0}), "as key"),
        (Loose(Path()), "expected plain data"),
        (Loose(endless()), "nested more than 64"),
        (VoidMessage(), "not a message type"),
    ],
)
def test_a_senders_mistake_names_the_field(message, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        CODEC.encode(message)


@pytest.mark.parametrize(
    ("frames", "complaint"),
    [
        ([], "no header"),
        ([b""], "malformed"),
        ([msgpack.packb([1, "anything", "at all"])], "version 1, not 3"),
        ([header("os.system", "true")], "not a message type"),
        ([header("Everything")], "count"),
        ([header("Everything", True)], "expected int, got bool"),
        ([header("Loose", 1, 2)], "at most 1 fields"),
        ([header("Loose", msgpack.ExtType(1, b""))], "expected plain data"),
        ([header("Loose", [1.0, []])], "expected plain data"),
        ([header(".Frame", [["Loose", [1]]])], "expected TrainingMessage"),
        ([header("Batch", ["|O", 1]), bytes(8)], "not an array type"),
        ([header("Batch", ["|u1", -1]), b"x"], "shape is malformed"),
        ([header("Batch", ["|u1", 10**12]), b"x"], "claims 1000000000000 bytes"),
        ([header("Batch", ["|u1", 1])], "frame is missing"),
        ([header("Everything", 1), b"x"], "belong to no array"),
        ([header("Everything", 1) + b"\0"], "malformed"),
        ([header("Loose", None)[:-1] + b"\x92\0\x91" * 100 + b"\0"], "nested more than 64"),
        ([b"\x91" * 100_000], "malformed"),
    ],
)
def test_a_peers_mistake_is_a_protocol_error(frames, complaint):
    with pytest.raises(ProtocolError, match=complaint):
        CODEC.decode(frames)


def test_a_classs_own_check_is_a_protocol_error():
    @dataclass(frozen=True)
    class Positive(VoidMessage):
        n: int

        def __post_init__(self):
            if self.n < 0:
                raise ValueError("n is negative")

    with pytest.raises(ProtocolError, match="n is negative"):
        MessageCodec([Positive]).decode([header("Positive", -1)])


def test_lists_that_only_claim_to_be_long_allocate_nothing():
    claim = b"\xdd" + (100_000).to_bytes(4, "big")
    tracemalloc.start()
    with pytest.raises(ProtocolError):
        CODEC.decode([claim * 500 + bytes(100_000)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000  # believing them would take 400 MB


@pytest.mark.parametrize(
    ("hint", "wrong"),
    [
        (list[str], [0] * 50_000),
        (tuple[str, ...], [0] * 50_000),
        (dict[int, str], dict.fromkeys(range(50_000))),
    ],
    ids=["list", "tuple", "dict"],
)
def test_a_container_is_refused_at_its_first_wrong_item(hint, wrong):
    bulk = MessageCodec([make_dataclass("Bulk", [("v", hint)], bases=(VoidMessage,), frozen=True)])
    frames = [header("Bulk", wrong)]
    tracemalloc.start()
    with pytest.raises(ProtocolError, match=r"Bulk\.v\.0: expected str"):
        bulk.decode(frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000  # a complaint about each item would take more


def test_the_header_limit_holds_both_ways(monkeypatch):
    frames = CODEC.encode(Loose("x" * 200))
    monkeypatch.setattr(codec, "MAX_HEADER_BYTES", 100)
    with pytest.raises(ConfigurationError, match="put bulk data in arrays"):
        CODEC.encode(Loose("x" * 200))
    with pytest.raises(ProtocolError, match="header exceeds"):
        CODEC.decode(frames)


def test_the_size_estimate_sees_nested_bulk():
    message = Loose({"a": [Batch(np.zeros(10_000))], "b": b"x" * 5000})
    assert 85_000 < message_bytes(message) < 85_300


def test_a_plugin_may_name_a_message_as_voidps_does():
    theirs = dataclass(frozen=True)(type("Frame", (VoidMessage,), {"__module__": __name__}))
    codec = MessageCodec([Frame, theirs])
    assert [type(codec.decode(codec.encode(m))) for m in (theirs(), Frame([]))] == [theirs, Frame]
