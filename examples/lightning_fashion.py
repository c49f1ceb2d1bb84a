"""A Lightning module learns Fashion-MNIST. Only the strategy is voidps's.

pip install ".[lightning]"
voidps run configs/lightning_fashion.yaml
"""

import argparse

import fashion_data
import fashion_model
import lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

from voidps.lightning import VoidStrategy


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = fashion_model.perceptron()

    def training_step(self, batch):
        images, labels = batch
        loss = torch.nn.functional.cross_entropy(self.network(images / 255), labels)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        images, labels = batch
        self.log("accuracy", (self.network(images / 255).argmax(1) == labels).float().mean())

    def configure_optimizers(self):
        optimizer = fashion_model.optimizer("adam", self)
        steps = self.trainer.estimated_stepping_batches
        decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: fashion_data.decay(n, steps))
        return [optimizer], [{"scheduler": decay, "interval": "step"}]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=fashion_data.EPOCHS)
    parser.add_argument("--logs", default="runs", help="a folder for Lightning's own files")
    options = parser.parse_args()

    train, test = (TensorDataset(*fashion_model.tensors(part, "cpu")) for part in ("train", "test"))
    trainer = lightning.Trainer(
        strategy=VoidStrategy(),
        max_epochs=options.epochs,
        logger=CSVLogger(options.logs),
        enable_progress_bar=False,
    )
    batches = DataLoader(train, fashion_data.BATCH_SIZE, shuffle=True)
    trainer.fit(Classifier(), batches, DataLoader(test, 500))
    if trainer.is_global_zero:
        print(f"test accuracy: {trainer.callback_metrics['accuracy']:.2%}")


if __name__ == "__main__":
    main()
