"""Train on Fashion-MNIST in NumPy, under whichever driver the job file names.

voidps run configs/fashion.yaml
"""

import argparse

import fashion_data as data
import fashion_network as network

from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--optimizer", choices=network.OPTIMIZERS, default="adam")
parser.add_argument("--epochs", type=int, default=data.EPOCHS)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

config = VoidConfiguration.from_env()
total_steps = args.epochs * data.steps_per_epoch(config.workers)
training = network.Training(args.optimizer, total_steps, args.seed)

server = ModelParameterServer(config, training.params)
# The optimizer's arrays then survive a stop, and a late joiner gets a live worker's.
server.set_updater_state_provider(lambda: training.optimizer.state)
server.add_updater_params_subscriber(training.optimizer.state.update)

with server:
    steps_done, _ = server.start_position  # Not zero after a restart.
    for step, epoch, rows in data.batches(
        server.rank, config.workers, epochs=args.epochs, seed=args.seed, start=steps_done
    ):
        loss = training.step(step, rows)
        server.sync(samples=len(rows), iteration=step + 1, epoch=epoch)
        server.report(loss=loss, progress=(step + 1) / total_steps)
    server.finish()

    if server.rank == 0:
        print(f"test accuracy {training.accuracy():.2%}")
