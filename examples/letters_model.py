"""The Letters workload's character transformer, its optimizer and its score, in PyTorch."""

import numpy as np
import torch
from letters_data import ALPHABET, CONTEXT
from torch import nn
from torch.nn import functional

WIDTH = 96
LAYERS = 2
HEADS = 4
LEARNING_RATE = 3e-3


class Layer(nn.Module):
    """Causal attention, then a ReLU MLP, each after a norm."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width, bias=False)
        self.query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.LayerNorm(width, bias=False)
        self.mlp_in = nn.Linear(width, 4 * width, bias=False)
        self.mlp_out = nn.Linear(4 * width, width, bias=False)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        projected = self.query_key_value(self.attention_norm(hidden))
        query, key, value = projected.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + self.attention_out(attended.transpose(1, 2).flatten(2))
        return hidden + self.mlp_out(self.mlp_in(self.mlp_norm(hidden)).relu())


class Transformer(nn.Module):
    """Rows of character codes in, logits for each next character out. One seed, one model."""

    def __init__(self, width: int = WIDTH, *, seed: int = 0) -> None:
        super().__init__()
        if width <= 0 or width % HEADS:
            raise ValueError(f"width must be a positive multiple of {HEADS}, not {width}")
        self.characters = nn.Embedding(ALPHABET, width)
        self.positions = nn.Embedding(CONTEXT, width)
        self.layers = nn.Sequential(*(Layer(width) for _ in range(LAYERS)))
        self.norm = nn.LayerNorm(width, bias=False)
        self.head = nn.Linear(width, ALPHABET, bias=False)
        generator = torch.Generator().manual_seed(seed)
        for weights in self.parameters():
            if weights.ndim == 2:  # The norms' gains stay at one.
                nn.init.normal_(weights, std=0.02, generator=generator)

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        hidden = self.characters(codes) + self.positions.weight[: codes.shape[1]]
        return self.head(self.norm(self.layers(hidden)))


def adam(model: nn.Module) -> torch.optim.Adam:
    """The optimizer at its peak learning rate, which `letters_data.decay` scales."""
    return torch.optim.Adam(model.parameters(), lr=LEARNING_RATE, fused=True)


def loss(model: nn.Module, windows: np.ndarray) -> torch.Tensor:
    """The mean cross-entropy of each character of the windows, given those before it."""
    codes = torch.as_tensor(windows, device=next(model.parameters()).device)
    return functional.cross_entropy(model(codes[:, :-1]).flatten(0, 1), codes[:, 1:].flatten())


@torch.no_grad()
def score(model: nn.Module, held_out: np.ndarray) -> float:
    """The mean loss on the held-out windows."""
    return loss(model, held_out).item()
