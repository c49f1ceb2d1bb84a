"""A PyTorch network learns Fashion-MNIST.

voidps run configs/torch_fashion.yaml
python examples/torch_fashion.py          # the same script, as a single process
"""

import argparse

import fashion_data
import fashion_model
import torch

from voidps.torch import DistributedOptimizer


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=fashion_data.EPOCHS)
    parser.add_argument("--optimizer", choices=["adam", "sgd"], default="adam")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    model = fashion_model.perceptron().to(options.device)
    plain = fashion_model.optimizer(options.optimizer, model)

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
            loss = fashion_model.loss(model, rows)
            loss.backward()
            optimizer.step(samples=len(rows), iteration=step + 1, epoch=epoch)
            scheduler.step()
            if (step + 1) % 10 == 0:
                server.report(loss=loss.item(), progress=(step + 1) / steps)
        optimizer.finish()

    if server.rank == 0:
        print(f"test accuracy: {fashion_model.accuracy(model):.2%}")


if __name__ == "__main__":
    main()
