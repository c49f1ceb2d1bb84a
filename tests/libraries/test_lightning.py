import csv

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from tests.libraries.jobs import Seen, assert_holds_final_model, streaming_job
from tests.node.test_metrics import reports
from tests.torch_integration.jobs import Job, assert_same, network, weights
from voidps import ConfigurationError
from voidps.lightning import VoidStrategy
from voidps.torch import DistributedOptimizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SAMPLES = 61
INPUTS = torch.randn(SAMPLES, 4, generator=torch.Generator().manual_seed(0))
DATA = TensorDataset(torch.arange(SAMPLES), INPUTS)


class Regression(lightning.LightningModule):
    def __init__(self, seen=None, interval="step"):
        super().__init__()
        self.layers, self.seen, self.interval = network(), seen or Seen(), interval
        self.layers[0].bias.requires_grad_(False)
        self.validated = []

    def loss(self, x):
        return (self.layers(x) - x[:, :1]).float().square().mean()

    def training_step(self, batch):
        self.seen.note(self.global_rank, self.current_epoch, batch[0].tolist())
        self.log("loss", loss := self.loss(batch[1]))
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch[1]))
        self.validated.append((self.global_step, self.trainer.optimizers[0].param_groups[0]["lr"]))

    def on_train_end(self):
        self.at_end = weights(self)

    def configure_optimizers(self):
        self.planned = self.trainer.estimated_stepping_batches
        optimizer = torch.optim.Adam(self.parameters(), 0.02)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return [optimizer], [{"scheduler": scheduler, "interval": self.interval}]


def fit(module, strategy, loader=None, ckpt_path=None, **settings):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    quiet |= {"enable_checkpointing": "callbacks" in settings, "num_sanity_val_steps": 0}
    trainer = lightning.Trainer(strategy=strategy, accelerator="cpu", **quiet | settings)
    loader = DataLoader(DATA, 2, shuffle=True) if loader is None else loader
    trainer.fit(module, loader, DataLoader(DATA, 64), ckpt_path=ckpt_path)
    return trainer


def test_unequal_workers_share_the_epochs_and_keep_ddps_steps(tmp_path):
    def work(config):
        saver = ModelCheckpoint(
            tmp_path / str(config.rank), "{step}", every_n_train_steps=4, save_top_k=-1
        )
        settings = {"accumulate_grad_batches": 2, "gradient_clip_val": 1, "val_check_interval": 1.0}
        settings |= {"precision": "bf16-mixed", "log_every_n_steps": 4, "callbacks": [saver]}
        return fit(Regression(seen), VoidStrategy(config), max_epochs=2, **settings)

    seen = Seen(head_start=70)
    with streaming_job(tmp_path) as job:
        trainers = job.run(work)
    seen.assert_once_an_epoch(SAMPLES, epochs=2)
    assert len(seen.by_rank[0]) >= 70
    for trainer in trainers:
        module = trainer.lightning_module
        assert module.planned == trainer.global_step == 16
        assert dict(module.validated) == pytest.approx({8: 0.02 * 0.9**8, 16: 0.02 * 0.9**16})
        assert "layers.0.bias" not in assert_holds_final_model(job, module.at_end)
    assert not (tmp_path / "1").exists()
    assert {each.stem for each in (tmp_path / "0").iterdir()} == {
        f"step={n}" for n in (4, 8, 12, 16)
    }
    assert_holds_final_model(job, torch.load(tmp_path / "0" / "step=16.ckpt")["state_dict"])
    reported = [(step, each) for rank, step, each in reports(job.saved.parent) if rank == 0]
    losses = {step: each["val_loss"] for step, each in reported if "val_loss" in each}
    assert list(losses) == [8, 16] and losses[16] < Regression().loss(INPUTS) / 2
    assert losses[16] == trainers[1].callback_metrics["val_loss"]


@pytest.mark.parametrize("interval", ["step", "epoch"])
def test_a_job_of_one_trains_and_logs_exactly_as_the_library_does(tmp_path, interval):
    def run(name, strategy):
        settings = {"accumulate_grad_batches": 4, "max_steps": 19, "val_check_interval": 12}
        scaled = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=2.0**20))
        settings |= {"logger": CSVLogger(tmp_path, name), "log_every_n_steps": 2, "plugins": scaled}
        module = Regression(interval=interval)
        fit(module, strategy, DataLoader(DATA, 2), **settings)
        with open(tmp_path / name / "version_0" / "metrics.csv") as file:
            rows = [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]
        assert scaled.scaler.get_scale() < 2.0**20  # so steps were skipped
        return module, rows

    plain, plain_rows = run("plain", "auto")
    assert_same(weights(run("alone", VoidStrategy())[0]), weights(plain))
    with Job(tmp_path / "job") as job:
        ours, rows = run("ours", VoidStrategy(job.config()))
    torch.testing.assert_close(weights(ours), weights(plain), atol=1e-3, rtol=0)
    assert ours.validated == plain.validated
    assert rows == [pytest.approx(row, rel=0.02) for row in plain_rows]


@pytest.mark.parametrize("stop", [{"max_epochs": 1}, {"max_steps": 21}])
def test_a_new_job_resumes_from_the_librarys_checkpoint(tmp_path, stop):
    def work(config, **settings):
        # It comes from a script for DDP, and has no rank yet, as under `voidps node`.
        loader = DataLoader(DATA, 2, sampler=DistributedSampler(DATA, 2, config.rank))
        saver = ModelCheckpoint(tmp_path, save_last=True, enable_version_counter=False)
        strategy = VoidStrategy(config.replace(rank=None))
        return fit(Regression(seen, "epoch"), strategy, loader, callbacks=[saver], **settings)

    seen = Seen()
    with streaming_job(tmp_path / "first") as job:
        job.run(lambda config: work(config, **stop))
    with streaming_job(tmp_path / "second") as job:
        trainers = job.run(lambda c: work(c, max_epochs=3, ckpt_path=tmp_path / "last.ckpt"))
    seen.assert_once_an_epoch(SAMPLES, epochs=3)
    for trainer in trainers:
        validated = dict(trainer.lightning_module.validated)
        assert validated == pytest.approx({32: 0.02 * 0.9**2, 48: 0.02 * 0.9**3})


def test_one_workers_early_stop_stops_all_and_the_best_checkpoint_is_the_shared_model(tmp_path):
    def work(config):
        callbacks = [ModelCheckpoint(tmp_path / "best", monitor="val_loss")]
        callbacks += [EarlyStopping("val_loss", min_delta=100, patience=2)] * config.rank
        trainer = fit(Regression(), VoidStrategy(config), max_epochs=-1, callbacks=callbacks)
        [scores] = trainer.validate(dataloaders=DataLoader(DATA, 64), ckpt_path="best")
        return trainer, scores["val_loss"]

    with streaming_job(tmp_path) as job:
        (saver, best), (stopper, _) = job.run(work)
    assert stopper.current_epoch == 3
    assert best == saver.checkpoint_callback.best_model_score
    for trainer in (saver, stopper):
        assert_holds_final_model(job, trainer.lightning_module.at_end)


def test_a_restarted_worker_takes_up_the_jobs_epoch_and_schedule(tmp_path):
    class Leaver(Regression):
        def on_train_batch_start(self, batch, index):
            if self.global_step == 40:
                raise KeyError("the script's own error")

    seen = Seen()
    with Job(tmp_path / "job") as job:
        with pytest.raises(KeyError):
            fit(Leaver(seen), VoidStrategy(job.config()), max_epochs=3)
        module = Regression(seen)
        fit(module, VoidStrategy(job.config()), max_epochs=3)
    assert {epoch: set(each) for epoch, each in seen.by_epoch.items()} == {
        epoch: set(range(SAMPLES)) for epoch in range(3)
    }
    assert dict(module.validated) == pytest.approx({n: 0.02 * 0.9**n for n in (62, 93)})


def test_manual_optimization_shares_the_steps_of_both_optimizers(tmp_path):
    class Two(Regression):
        automatic_optimization = False

        def training_step(self, batch):
            self.zero_grad()
            self.manual_backward(super().training_step(batch))
            for optimizer in self.optimizers():
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD([self.layers[index].weight], 0.02) for index in (0, 2)]

    seen = Seen()
    with streaming_job(tmp_path) as job:
        trainers = job.run(lambda config: fit(Two(seen), VoidStrategy(config), max_epochs=2))
    seen.assert_once_an_epoch(SAMPLES, epochs=2)
    saved = assert_holds_final_model(job, trainers[1].lightning_module.at_end)
    assert all((saved[f"layers.{n}.weight"] != network()[n].weight).all() for n in (0, 2))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"loader": [DataLoader(DATA), DataLoader(DATA)]}, "several training loaders"),
        ({"loader": iter(DATA)}, "needs a DataLoader"),
        ({"reload_dataloaders_every_n_epochs": 1}, "reload_dataloaders_every_n_epochs"),
    ],
)
def test_what_cannot_be_shared_out_is_refused(tmp_path, settings, cause):
    with Job(tmp_path) as job, pytest.raises(ConfigurationError, match=cause):
        fit(Regression(), VoidStrategy(job.config()), max_epochs=1, **settings)


def test_plain_lightning_with_a_wrapped_optimizer_is_warned_of(tmp_path):
    def work(config):
        module = Regression()
        with DistributedOptimizer(
            torch.optim.SGD(module.parameters()), module, config
        ) as optimizer:
            module.configure_optimizers = lambda: optimizer
            fit(module, "auto", max_steps=2)
            optimizer.finish()

    with streaming_job(tmp_path) as job:
        with pytest.warns(RuntimeWarning, match="same batches.*VoidStrategy"):
            job.run(work)
