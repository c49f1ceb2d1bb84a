"""The quantiser against plain NumPy, written from the documented format."""

import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest

from voidps import ConfigurationError, NonFiniteUpdateError, ProtocolError
from voidps.compression import BlockQuantiser, require_finite
from voidps.replica import Layout

lossy = pytest.mark.parametrize("bits", [1, 2, 4, 8])
every_width = pytest.mark.parametrize("bits", [1, 2, 4, 8, 32])
both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def reference_block(values, bits):
    sizes = np.abs(np.pad(values, (0, 256 - len(values))))
    sizes = sizes.astype(float) ** 2 if bits <= 2 else sizes
    while len(sizes) > 1:
        sizes = (np.add if bits <= 2 else np.maximum)(*np.split(sizes, 2))
    top = 2 ** (bits - 1) - 1
    wanted = sizes / top if bits > 2 else np.sqrt(sizes).astype(np.float32)
    wanted /= 1 if bits > 2 else np.sqrt(np.float32(len(values))) * bits
    word = (wanted.view(np.uint32) + 0x8000) >> 16
    (scale,) = (word << 16).view(np.float32)
    if bits <= 2:
        codes = -(values < 0).astype(int) ^ ((abs(values) > 2 * scale) & (bits == 2))
    else:
        codes = np.rint(values * (1 / scale if scale else 0)).clip(-top, top).astype(int)
    return word.astype("<u2").tobytes(), codes, (2 * codes + 1 if bits <= 2 else codes) * scale


def reference(new, old, spans, bits):
    """The payload, and each span's decoded values."""
    changes = [new[name][start:stop] - old[name][start:stop] for name, start, stop in spans]
    if bits == 32:
        return b"".join(change.tobytes() for change in changes), changes
    scales, bodies, decoded = b"", b"", []
    for change in changes:
        values = np.zeros_like(change)
        for start in range(0, len(change), 256):
            block = slice(start, start + 256)
            scale, codes, values[block] = reference_block(change[block].astype(np.float32), bits)
            digits = (codes[:, None] >> np.arange(bits) & 1).astype(np.uint8)
            scales += scale
            bodies += np.packbits(digits, bitorder="little").tobytes()
        decoded.append(values)
    return scales + bodies, decoded


def random_case(seed):
    random = np.random.default_rng(seed)
    new, old, spans = {}, {}, []
    for name in "abcde"[: random.integers(1, 6)]:
        size = int(random.choice([0, 1, 7, 16, 255, 256, 257, 1024, random.integers(3000)]))
        dtype, spread = random.choice(["f", "d"]), 10.0 ** random.integers(-12, 12)
        old[name] = (spread * random.normal(size=size)).astype(dtype)
        moved = random.random(size) < random.choice([0, 0.01, 1, 1])
        new[name] = old[name] + (spread * moved * random.standard_t(3, size)).astype(dtype)
        cut = 256 * int(random.integers(size // 256 + 1))
        spans += [(name, cut, size), (name, 0, int(random.integers(cut + 1)))]
    return new, old, tuple(spans)


def decode(codec, payload, like):
    out = np.zeros_like(like)
    codec.add(payload, {"w": out}, (("w", 0, out.size),))
    return out


def round_trip(bits, new, old=None):
    codec, spans = BlockQuantiser(bits), (("w", 0, new.size),)
    payload = codec.encode({"w": new}, None if old is None else {"w": old}, spans)
    codec.check(payload, spans, Layout.of({"w": new}))
    return decode(codec, payload, new)


@every_width
def test_payloads_and_sums_are_the_references_bit_for_bit(bits):
    codec = BlockQuantiser(bits)
    for seed in range(150):
        new, old, spans = random_case(seed)
        expected, decoded = reference(new, old, spans, bits)
        payload = codec.encode(new, old, spans)
        assert payload.tobytes() == expected, seed
        assert codec.nbytes(spans, Layout.of(new)) == len(expected)
        assert codec.is_zero(payload, spans) == (not any(part.any() for part in decoded))
        off_the_wire = np.frombuffer(b"\0" + expected, np.uint8, offset=1)
        codec.check(off_the_wire, spans, Layout.of(new))
        factor = [1, -1, 1 / 3][seed % 3]
        sums = {name: array.copy() for name, array in old.items()}
        for (name, start, stop), values in zip(spans, decoded, strict=True):
            sums[name][start:stop] += values * factor
        codec.add(off_the_wire, old, spans, factor)
        assert all(old[name].tobytes() == sums[name].tobytes() for name in old), seed


def test_a_cpu_without_wide_vectors_gives_the_same_bits(tmp_path):
    script = """
from tests.compression.test_block_quantiser import *
test_payloads_and_sums_are_the_references_bit_for_bit(1)
test_payloads_and_sums_are_the_references_bit_for_bit(4)
"""
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", script], env=os.environ | plain).returncode == 0


@lossy
@both_types
def test_the_error_is_smaller_than_the_input_so_feedback_converges(bits, dtype):
    random = np.random.default_rng(bits)
    spike, largest = np.eye(1, 256)[0], np.finfo(np.float32).max
    assert 0 < round_trip(bits, np.full(256, largest, dtype)).min() <= largest
    for values in (spike, np.ones(3), random.standard_cauchy(256)):
        owed = values.astype(dtype)
        for _ in range(30):
            before = np.abs(owed).max()
            owed -= round_trip(bits, owed)
            assert np.abs(owed).max() < before or before < 1e-30
        assert np.abs(owed).max() < 0.2 * np.abs(values).max()
    owed = random.normal(size=1000).astype(dtype)
    for _ in range(100):
        owed -= round_trip(bits, owed)
    assert np.sqrt(np.mean(owed**2)) < 0.05


@lossy
def test_values_beyond_a_scales_range_give_sound_payloads(bits):
    assert not round_trip(bits, np.full(300, 1e-40, np.float32)).any()
    assert np.sign(round_trip(bits, np.array([1e300, -1e300]))).tolist() == [1, -1]


@every_width
@both_types
@pytest.mark.parametrize("size", [5, 512])
def test_only_a_new_nan_or_infinity_is_an_error(bits, dtype, size):
    old = np.zeros(size, dtype)
    old[:3] = np.nan, np.inf, -np.inf
    assert not round_trip(bits, old.copy(), old).any()
    require_finite({"w": old.copy()}, {"w": old}, {"w"})
    for index, value in ((0, 1), (1, -np.inf), (4, np.nan), (size - 1, np.inf)):
        new = {"fine": old, "w": old.copy()}
        new["w"][index] = value
        spans, shared = (("fine", 0, size), ("w", 0, size)), {"fine": old, "w": old}
        with pytest.raises(NonFiniteUpdateError, match="made 'w' NaN or infinite"):
            BlockQuantiser(bits).encode(new, shared, spans)
        if index:
            with pytest.raises(NonFiniteUpdateError, match="made 'w' NaN or infinite"):
                require_finite(new, shared, new.keys())


@every_width
def test_malformed_payloads_are_refused(bits):
    codec, model, spans = BlockQuantiser(bits), {"w": np.ones(300, np.float32)}, (("w", 0, 300),)
    payload, layout = codec.encode(model, None, spans), Layout.of(model)
    for bad in (payload[1:], np.tile(payload, 2), payload.view(np.int8), payload[None], b"text"):
        with pytest.raises(ProtocolError, match="bytes"):
            codec.check(bad, spans, layout)
        with pytest.raises(ProtocolError, match="bytes"):
            codec.add(bad, model, spans)
    for word in (0x7F80, 0x7FC0) if bits == 32 else (0x7F80, 0x7FC0, 0x7B81, 0xBF80, 1, 0x7F):
        payload[2:4] = word & 255, word >> 8
        with pytest.raises(ProtocolError, match=r"scale|NaN"):
            codec.check(payload, spans, layout)
    assert (model["w"] == 1).all()


def test_arrays_and_spans_that_do_not_fit_are_refused():
    codec, w, spans = BlockQuantiser(1), np.ones(600, np.float32), (("w", 0, 300),)
    for span in (("w", 1, 300), ("w", 0, 601), ("w", -256, 0), ("w", 256, 0)):
        with pytest.raises(ConfigurationError, match="span"):
            codec.encode({"w": w}, None, (span,))
    for other in (w[::2], w.astype(np.float16), w.reshape(2, -1), w.astype(np.float64), w[:9]):
        with pytest.raises(ConfigurationError):
            codec.encode({"w": w}, {"w": other}, spans)
    with pytest.raises(ConfigurationError, match="read-only"):
        codec.add(codec.encode({"w": w}, None, spans), {"w": np.frombuffer(bytes(2400))}, spans)
    with pytest.raises(ConfigurationError, match="bits"):
        BlockQuantiser(3)


def test_no_model_is_kept_alive_or_mistaken_for_its_successor():
    for value in range(1, 20):
        w = np.full(10, value, np.float32)
        assert (round_trip(1, w) == value).all()
        watcher = weakref.ref(w)
        del w
        gc.collect(0)
        assert watcher() is None


def test_importing_the_codecs_does_not_load_numba():
    script = (
        "import sys, voidps.compression as c; c.BlockQuantiser(1); exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
