"""A PyTorch network learns Fashion-MNIST.

voidps run configs/torch_fashion.yaml
python examples/torch_fashion.py          # the same script, as a single process
"""

import argparse
from itertools import pairwise

import fashion_data
import torch
from torch import nn

from voidps.torch import DistributedOptimizer


def new_network():
    layers = [m for sizes in pairwise(fashion_data.LAYERS) for m in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def tensors(split, device):
    return [torch.tensor(array, device=device) for array in fashion_data.load(split)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=fashion_data.EPOCHS)
    parser.add_argument("--optimizer", choices=["adam", "sgd"], default="adam")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    images, labels = tensors("train", options.device)
    model = new_network().to(options.device)
    if options.optimizer == "adam":
        plain = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    else:
        plain = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, fused=True)

    with DistributedOptimizer(plain, model) as optimizer:
        server, workers = optimizer.server, optimizer.config.workers
        steps = options.epochs * fashion_data.steps_per_epoch(workers)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: fashion_data.decay(step, steps)
        )
        # A restarted worker goes on with the batch and the learning rate that it had reached.
        done, _ = server.start_position
        optimizer.fast_forward(scheduler)
        for step, epoch, rows in fashion_data.batches(
            server.rank, workers, epochs=options.epochs, seed=options.seed, start=done
        ):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images[rows] / 255), labels[rows])
            loss.backward()
            optimizer.step(samples=len(rows), iteration=step + 1, epoch=epoch)
            scheduler.step()
            if (step + 1) % 10 == 0:
                server.report(loss=loss.item(), progress=(step + 1) / steps)
        optimizer.finish()

    if server.rank == 0:
        images, labels = tensors("test", options.device)
        with torch.no_grad():
            right = model(images / 255).argmax(1) == labels
        print(f"test accuracy: {right.float().mean():.2%}")


if __name__ == "__main__":
    main()
