"""`BlockQuantiser`'s arithmetic in PyTorch operations, in the order of its kernels.

Values come as whole blocks, a row each, with zeros after a span's end. Encoded blocks are bytes:
all their scales, then all their codes. Nothing here waits for the device.
"""

import functools

import torch
from torch import Tensor

from voidps.compression.blocks.spans import BLOCK, LARGEST_SCALE, SMALLEST_SCALE

EXACT = 32


def encode(blocks: Tensor, counts: Tensor, bits: int) -> Tensor:
    """`counts` holds each block's number of values. A last byte is 0 if a value may be spoilt."""
    if bits == EXACT:
        blocks = blocks + 0.0  # turns -0 into 0
        return torch.cat([blocks.view(-1).view(torch.uint8), _all_finite(blocks)])
    blocks, top = blocks.float(), 2 ** (bits - 1) - 1
    magnitudes = sizes = blocks.abs()
    if bits <= 2:
        # In units of the largest value, since not every device has float64.
        unit = sizes.amax(1, keepdim=True).clamp_(min=torch.finfo(torch.float32).tiny)
        sizes = ((sizes / unit).square_().sum(1) / counts).sqrt_() * unit[:, 0]
        wanted = sizes / bits
    else:
        sizes = sizes.amax(1)
        wanted = sizes / torch.full_like(sizes, top)  # CUDA would multiply by a number's inverse
    words = (wanted.view(torch.int32) + 0x8000) >> 16
    words = words.clamp(max=LARGEST_SCALE) * (words >= SMALLEST_SCALE)
    scales = (words << 16).view(torch.float32)[:, None]
    if bits == 1:
        codes = (blocks < 0).view(torch.uint8)
    elif bits == 2:
        codes = (blocks < 0).view(torch.uint8) * 3 ^ (magnitudes > 2 * scales).view(torch.uint8)
    else:
        levels = blocks * scales.reciprocal().masked_fill_(scales == 0, 0)
        codes = levels.clamp_(-top, top).round_().to(torch.int8).view(torch.uint8) & 2**bits - 1
    codes = codes.view(-1)
    while bits < 8:
        codes, bits = codes[::2] | codes[1::2] << bits, 2 * bits
    return torch.cat([words.to(torch.int16).view(torch.uint8), codes, _all_finite(sizes)])


def decode(encoded: Tensor, bits: int, factor: float, dtype: torch.dtype) -> Tensor:
    """`factor` times the values, flat."""
    if bits == EXACT:
        return encoded.view(dtype) * factor
    count = len(encoded) // (2 + BLOCK * bits // 8)
    words = encoded[: 2 * count].view(torch.int16).int()
    scales = (words << 16).view(torch.float32).to(dtype)[:, None]
    levels = _levels(bits, dtype, encoded.device).index_select(0, encoded[2 * count :].int())
    values = levels.view(count, BLOCK).mul_(scales).mul_(factor)
    return values.masked_fill_(scales == 0, -0.0).view(-1)  # adding -0 changes no number's bits


@functools.cache
def _levels(bits: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A row for each byte: the levels of its codes. The copy ends before any stream reads it."""
    half, shifts = 2 ** (bits - 1), range(0, 8, bits)
    codes = [[((byte >> shift) + half) % 2**bits - half for shift in shifts] for byte in range(256)]
    levels = torch.tensor(codes, dtype=dtype, device="cpu")
    return (2 * levels + 1 if bits <= 2 else levels).to(device)


def _all_finite(values: Tensor) -> Tensor:
    return values.isfinite().all().to(torch.uint8).view(1)
