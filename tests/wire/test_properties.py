from contextlib import suppress

import msgpack
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from tests.wire.samples import CODEC, FULL, Batch, Loose, describe, round_trip
from voidps.errors import ProtocolError

quick = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

numbers = npst.boolean_dtypes() | npst.integer_dtypes() | npst.floating_dtypes()
arrays = npst.arrays(
    numbers | npst.complex_number_dtypes(), npst.array_shapes(min_dims=0, min_side=0, max_side=3)
)
scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=5)
    | st.binary(max_size=5)
)
values = st.recursive(
    scalars | arrays | st.builds(Batch, arrays),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text(max_size=2) | st.integers(0, 9), inner, max_size=3)
    ),
    max_leaves=6,
)


def decodes_or_refuses(frames):
    """Whatever is accepted must be a valid message, which shows in that it can be sent again."""
    with suppress(ProtocolError):
        message = CODEC.decode(frames)
        assert describe(round_trip(message)) == describe(message)


@quick
@given(values)
def test_any_value_comes_back_exactly(value):
    assert describe(round_trip(Loose(value)).value) == describe(value)


@quick
@given(st.lists(st.binary(), max_size=3))
def test_any_bytes_give_a_message_or_a_protocol_error(frames):
    decodes_or_refuses(frames)


@quick
@given(st.integers(0, 12), st.recursive(scalars, lambda s: st.lists(s, max_size=3), max_leaves=5))
def test_any_value_in_any_field_gives_a_message_or_a_protocol_error(position, value):
    head, *rest = CODEC.encode(FULL)
    content = msgpack.unpackb(head, strict_map_key=False, unicode_errors="replace")
    content[1][1][position] = value
    decodes_or_refuses([msgpack.packb(content), *rest])


def test_every_damaged_header_gives_a_message_or_a_protocol_error():
    head, *rest = CODEC.encode(FULL)
    for position in range(len(head)):
        decodes_or_refuses([head[:position], *rest])
        for byte in (0x00, 0x7F, 0x81, 0x90, 0x92, 0xA1, 0xC0, 0xC1, 0xC3, 0xD4, 0xDD, 0xFF):
            decodes_or_refuses([head[:position] + bytes([byte]) + head[position + 1 :], *rest])
