import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sharing import reference
from voidps.compression.threshold import encoding
from voidps.compression.threshold.space import SEGMENT
from voidps.errors import ProtocolError

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


@st.composite
def segments(draw):
    """A segment's size, and codes in it that are scattered, clustered or both."""
    size = draw(st.sampled_from([1, 3, 64, 257, 5000, SEGMENT]))
    offsets = draw(st.sets(st.integers(0, size - 1), min_size=1, max_size=40))
    start = draw(st.integers(0, size - 1))
    offsets |= set(range(start, min(start + draw(st.integers(0, 300)), size)))
    signs = np.random.default_rng(len(offsets)).integers(2, size=len(offsets))
    return size, (2 * np.array(sorted(offsets)) + signs).astype(np.int32)


def decode(payload, size):
    found = encoding.records(np.frombuffer(payload, np.uint8), size)
    return [(record, record.codes()) for record in found]


@seeded
@given(segments())
def test_a_record_follows_the_documented_format_and_decodes_to_its_codes(segment):
    size, codes = segment
    payload = encoding.encode(0, codes, 1.0, size)
    [(record, decoded)] = decode(payload, size)
    assert decoded.tolist() == codes.tolist()
    if record.form == encoding.BITMAP:
        body = reference.bitmap_body(codes, size)
    else:
        body = reference.rice_body(codes, record.form)
    assert payload == reference.record(0, len(codes), record.form, body)
    assert len(body) <= (size + 4) // 5


@seeded
@given(segments(), st.integers(6, encoding.MAX_RICE_PARAMETER))
def test_another_client_may_choose_any_rice_parameter(segment, k):
    size, codes = segment
    payload = reference.record(0, len(codes), k, reference.rice_body(codes, k))
    assert decode(payload, size)[0][1].tolist() == codes.tolist()


def assert_sound_or_refused(payload, size):
    try:
        decoded = decode(payload, size)
    except ProtocolError:
        return
    for record, codes in decoded:
        offsets = record.segment * SEGMENT + codes // 2
        assert offsets[0] >= 0 and offsets[-1] < size and (np.diff(offsets) > 0).all()


@seeded
@given(st.binary(max_size=60), st.integers(0, 30), st.sampled_from([0, 1, 5, 20, 21, 255]))
def test_any_bytes_give_quanta_in_range_or_a_protocol_error(body, count, form):
    assert_sound_or_refused(body, 1000)
    for size in (5 * len(body) - 1, 1000, 3 * SEGMENT):
        assert_sound_or_refused(reference.record(0, count, form, body), size)


@seeded
@given(segments(), st.data())
def test_a_damaged_record_gives_quanta_in_range_or_a_protocol_error(segment, data):
    size, codes = segment
    payload = bytearray(encoding.encode(0, codes, 1.0, size))
    payload[data.draw(st.integers(0, len(payload) - 1))] ^= data.draw(st.integers(1, 255))
    assert_sound_or_refused(bytes(payload), size)


ONE = reference.rice_body([10], 2)


@pytest.mark.parametrize(
    "payload",
    [
        pytest.param(reference.record(0, 1, 2, ONE)[:-1], id="cut body"),
        pytest.param(reference.record(0, 1, 2, ONE) + b"\0", id="cut header"),
        pytest.param(reference.record(0, 1, 2, ONE + b"\0"), id="spare byte"),
        pytest.param(reference.record(0, 1, 2, ONE) * 2, id="segment twice"),
        pytest.param(reference.record(1, 1, 2, ONE), id="segment past the model"),
        pytest.param(reference.record(0, 2**32 - 1, 2, ONE), id="huge count"),
        pytest.param(reference.record(0, 1, 21, ONE), id="unknown form"),
        pytest.param(reference.record(0, 1, 2, reference.rice_body([14], 2)), id="gap too long"),
        pytest.param(reference.record(0, 1, 0, bytes(50)), id="endless zeros"),
        pytest.param(reference.record(0, 1, 255, b"\xf4\0"), id="sixth digit"),
        pytest.param(reference.record(0, 1, 255, b"\0\x09"), id="digit in the padding"),
        pytest.param(reference.record(0, 1, 255, b"\x05\0"), id="more digits than claimed"),
        pytest.param(reference.record(0, 1, 255, b"\x01"), id="short bitmap"),
    ],
)
def test_malformed_payloads_are_refused(payload):
    assert decode(reference.record(0, 1, 2, ONE), 7)[0][1].tolist() == [10]
    with pytest.raises(ProtocolError):
        decode(payload, 7)


@pytest.mark.parametrize(("density", "bits"), [(0.002, 11.6), (0.02, 8.3)])
def test_scattered_quanta_cost_little_more_than_their_entropy(density, bits):
    signs = np.random.default_rng(0).random(SEGMENT) < density
    assert 8 * len(reference.message(signs, 1.0).payload) / signs.sum() < bits


def test_each_segment_takes_the_smaller_form():
    signs = np.zeros(SEGMENT + 4000, np.int8)
    signs[:SEGMENT:500] = 1
    signs[SEGMENT:] = np.random.default_rng(0).choice([-1, 0, 1], 4000, p=[0.35, 0.3, 0.35])
    update = reference.message(signs, 1.0)
    sparse, bitmap = encoding.records(update.payload, len(signs))
    assert sparse.form != encoding.BITMAP
    assert (bitmap.form, len(bitmap.body)) == (encoding.BITMAP, 800)
    np.testing.assert_array_equal(reference.signs_of(update, len(signs)), signs)
