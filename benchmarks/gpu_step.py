"""A transformer's training step under `streaming`, beside the plain optimizer's.

The defaults give GPT-2's 124 M parameters. There is one worker, whose master is another process.
"""

import multiprocessing
import tempfile
import time
from contextlib import contextmanager

import torch
from torch import nn

from benchmarks import harness
from benchmarks.harness import Unavailable, sized
from benchmarks.job import START_METHOD
from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer
from voidps.torch import DistributedOptimizer


class Transformer(nn.Module):
    def __init__(self, layers: int, width: int, vocabulary: int, context: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        for table in (self.words, self.places):
            nn.init.normal_(table.weight, std=0.02)
        layer = nn.TransformerEncoderLayer(
            width, max(width // 64, 1), 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.body = nn.TransformerEncoder(layer, layers, nn.LayerNorm(width), False)
        mask = nn.Transformer.generate_square_subsequent_mask(context)
        self.register_buffer("mask", mask, persistent=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.body(self.words(tokens) + self.places.weight, self.mask, is_causal=True)
        return hidden @ self.words.weight.T


def seconds_a_step(model: Transformer, optimizer, args) -> float:
    device = torch.device(args.device)

    def train(steps: int) -> float:
        for _ in range(steps):
            tokens = torch.randint(args.vocabulary, (args.batch, args.context + 1), device=device)
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                logits = model(tokens[:, :-1]).flatten(0, 1)
                loss = nn.functional.cross_entropy(logits, tokens[:, 1:].flatten())
            loss.backward()
            optimizer.step()
        next(model.parameters()).sum().item()  # waits for the device
        return time.perf_counter()

    start = train(args.steps // 2)
    return (train(args.steps) - start) / args.steps


def serve(config: VoidConfiguration, pipe) -> None:
    with ModelParameterServer(config, is_master=True) as master:
        pipe.send(master.address)
        pipe.recv()


@contextmanager
def job(frequency: str):
    context = multiprocessing.get_context(START_METHOD)
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        drivers = {"streaming": {"frequency": frequency}}
        config = VoidConfiguration(master="127.0.0.1:0", drivers=drivers, output=folder)
        master = context.Process(target=serve, args=(config, theirs))
        master.start()
        theirs.close()
        address = ours.recv()
        try:
            yield config.replace(master=address, rank=0)
        finally:
            ours.send(None)
            master.join()


def step(args) -> None:
    if args.device == "cuda" and not torch.cuda.is_available():
        raise Unavailable("this row needs a GPU, or --device cpu")
    model = Transformer(args.layers, args.width, args.vocabulary, args.context).to(args.device)
    plain = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)
    alone = seconds_a_step(model, plain, args)
    with job(args.frequency) as config, DistributedOptimizer(plain, model, config) as optimizer:
        wrapped = seconds_a_step(model, optimizer, args)
        frequency = optimizer.server.stats.get("frequency", "?")
        optimizer.finish()
    print(f"{sum(p.numel() for p in model.parameters()):,} parameters on {args.device}")
    print(f"plain      {alone * 1e3:8.2f} ms a step")
    print(f"streaming  {wrapped * 1e3:8.2f} ms a step, each fragment every {frequency} steps")
    print(f"{wrapped / alone:.2f} times the plain step")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--device", default=sized("cuda", "cpu"))
    parser.add_argument("--frequency", default="auto")
    names = "layers", "width", "vocabulary", "context", "batch", "steps"
    sizes = sized([12, 768, 50_257, 1024, 16, 200], [1, 64, 100, 8, 2, 20])
    for name, default in zip(names, sizes, strict=True):
        parser.add_argument(f"--{name}", type=int, default=default)
    harness.run_rows(parser, {"step": step})


if __name__ == "__main__":
    main()
