"""A small transformer learns to write a dictionary, one character at a time.

voidps run configs/letters.yaml
python examples/torch_letters.py          # the same script, as a single process
"""

import argparse

import letters_data
import letters_model
import torch

from voidps.torch import DistributedOptimizer


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=letters_data.STEPS, help="for each worker")
    parser.add_argument("--width", type=int, default=letters_model.WIDTH)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    text, held_out = letters_data.load()
    model = letters_model.Transformer(options.width, seed=options.seed).to(options.device)

    with DistributedOptimizer(letters_model.adam(model), model) as optimizer:
        server = optimizer.server
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: letters_data.decay(step, options.steps)
        )
        # A restarted worker goes on with the batch and the learning rate that it had reached.
        done, _ = server.start_position
        optimizer.fast_forward(scheduler)
        for step, windows in letters_data.batches(
            text, server.rank, steps=options.steps, seed=options.seed, start=done
        ):
            optimizer.zero_grad()
            loss = letters_model.loss(model, windows)
            loss.backward()
            optimizer.step(samples=len(windows), iteration=step + 1)
            scheduler.step()
            if (step + 1) % 10 == 0:
                server.report(loss=loss.item(), progress=(step + 1) / options.steps)
        optimizer.finish()

    if server.rank == 0:
        print(f"held-out loss: {letters_model.score(model, held_out):.3f}")


if __name__ == "__main__":
    main()
