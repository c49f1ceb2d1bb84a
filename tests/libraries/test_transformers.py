import copy
import threading

import pytest
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import GPT2Config, GPT2LMHeadModel, TrainerCallback, TrainingArguments

from tests.libraries.jobs import Seen, assert_holds_final_model, streaming_job
from tests.node.test_metrics import reports
from tests.torch_integration.jobs import PATIENCE, Job, assert_same, weights
from voidps import ConfigurationError, VoidConfiguration
from voidps.torch import DistributedOptimizer
from voidps.transformers import Trainer

SAMPLES = 61
ROWS = [torch.tensor([number, *[number % 2] * 3]) for number in range(SAMPLES)]
DATA = [{"input_ids": row, "labels": row} for row in ROWS]


def tiny_model():
    torch.manual_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 4, "vocab_size": 64}
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    return GPT2LMHeadModel(GPT2Config(**sizes, **no_dropout, bos_token_id=0, eos_token_id=0))


def arguments(folder, **changes):
    settings = {
        "per_device_train_batch_size": 2,
        "per_device_eval_batch_size": 64,
        "num_train_epochs": 2,
        "learning_rate": 0.02,
        "save_strategy": "no",
        "disable_tqdm": True,
        "use_cpu": True,
    }
    return TrainingArguments(folder / "out", **settings | changes)


class Steps(TrainerCallback):
    def __init__(self):
        self.rates = {}

    def on_step_end(self, args, state, control, optimizer, **_):
        assert state.global_step not in self.rates
        self.rates[state.global_step] = optimizer.param_groups[0]["lr"]


class Watched(Trainer):
    one_at_a_time = threading.Lock()

    def __init__(self, config, seen, args, model=None, data=DATA, callbacks=()):
        self.seen, self.steps = seen, Steps()
        data = {"train_dataset": data, "eval_dataset": DATA}
        callbacks = [self.steps, *callbacks]
        super().__init__(model or tiny_model(), args, **data, callbacks=callbacks, config=config)

    def _load_rng_state(self, checkpoint):
        with self.one_at_a_time:  # it changes PyTorch's allowed globals, which threads share
            super()._load_rng_state(checkpoint)

    def training_step(self, model, inputs, *others):
        samples = inputs["input_ids"][:, 0].tolist()
        self.seen.note(self.args.process_index, int(self.state.epoch), samples)
        return super().training_step(model, inputs, *others)


def train(job, trainers, **keywords):
    """Making arguments resets Accelerate's state, so all trainers are made before any starts."""
    job.run(lambda config: trainers[config.rank].train(**keywords))
    return trainers


def test_unequal_workers_share_the_epochs_and_keep_ddps_steps(tmp_path):
    seen = Seen(head_start=70)
    settings = {
        "gradient_accumulation_steps": 2,
        "bf16": True,
        "warmup_steps": 4,
        "logging_steps": 4,
        "eval_strategy": "epoch",
        "save_strategy": "steps",
        "save_steps": 6,
    }
    with streaming_job(tmp_path) as job:
        args = [arguments(tmp_path / str(rank), **settings) for rank in (0, 1)]
        trainers = train(job, [Watched(job.config(rank), seen, args[rank]) for rank in (0, 1)])
    seen.assert_once_an_epoch(SAMPLES, epochs=2)
    assert len(seen.by_rank[0]) >= 70
    rates = {step: 0.02 * min(step / 4, (16 - step) / 12) for step in range(1, 17)}
    for trainer in trainers:
        assert trainer.steps.rates == pytest.approx(rates)
        assert_holds_final_model(job, trainer.model.state_dict())
    assert not (tmp_path / "1").exists()
    saved = tmp_path / "0" / "out"
    assert {each.name for each in saved.iterdir()} == {f"checkpoint-{n}" for n in (6, 12, 16)}
    loaded = GPT2LMHeadModel.from_pretrained(saved / "checkpoint-16")
    assert_holds_final_model(job, loaded.state_dict())
    logged = {
        name: [
            (step, each[name])
            for rank, step, each in reports(job.saved.parent)
            if rank == 0 and name in each
        ]
        for name in ("loss", "eval_loss")
    }
    assert [step for step, _ in logged["loss"]] == [4, 8, 12, 16]
    assert 4.3 > logged["loss"][0][1] > logged["loss"][-1][1] > 0
    assert logged["eval_loss"][1] == pytest.approx((16, trainers[1].evaluate()["eval_loss"]))


def test_a_job_of_one_trains_exactly_as_the_library_does(tmp_path):
    settings = {"gradient_accumulation_steps": 4, "train_sampling_strategy": "sequential"}
    settings |= {"warmup_steps": 2, "max_grad_norm": 0.5, "logging_steps": 1, "max_steps": 11}
    plain = transformers.Trainer(tiny_model(), arguments(tmp_path, **settings), train_dataset=DATA)
    plain.train()
    alone = Watched(None, Seen(), arguments(tmp_path, **settings))
    alone.train()
    assert_same(weights(alone.model), weights(plain.model))
    with Job(tmp_path / "job") as job:
        [ours] = train(job, [Watched(job.config(), Seen(), arguments(tmp_path, **settings))])
    torch.testing.assert_close(weights(ours.model), weights(plain.model), atol=1e-4, rtol=0)
    for name in ("step", "loss", "grad_norm", "learning_rate"):
        logs = [[log[name] for log in each.state.log_history[:-1]] for each in (ours, plain)]
        assert logs[0] == pytest.approx(logs[1], rel=1e-3)


def test_lora_shares_only_the_adapter_and_resumes_from_the_librarys_checkpoint(tmp_path):
    def lora():
        return get_peft_model(
            tiny_model(), LoraConfig(r=2, fan_in_fan_out=True, task_type="CAUSAL_LM")
        )

    def run(name, max_steps, **keywords):
        with streaming_job(tmp_path / name) as job:
            settings = {"max_steps": max_steps, "save_strategy": "steps"}
            configs = [job.config(None), job.config(None)]  # as under `voidps node`
            trainers = [Watched(c, seen, arguments(tmp_path, **settings), lora()) for c in configs]
            return job, train(job, trainers, **keywords)

    seen = Seen()
    run("first", 10)
    assert len(set(seen.by_epoch[0])) == len(seen.by_epoch[0]) == 40
    job, trainers = run("second", 32, resume_from_checkpoint=True)
    seen.assert_once_an_epoch(SAMPLES, epochs=2)
    assert sorted(trainer.is_world_process_zero() for trainer in trainers) == [False, True]
    assert all(list(trainer.steps.rates) == list(range(11, 33)) for trainer in trainers)
    loaded = PeftModel.from_pretrained(tiny_model(), tmp_path / "out" / "checkpoint-32")
    saved = assert_holds_final_model(job, loaded.state_dict())
    assert len(saved) == 2 and all("lora_" in name and saved[name].any() for name in saved)


def test_one_workers_early_stop_stops_all_and_the_best_model_is_the_shared_one(tmp_path, caplog):
    settings = {"eval_strategy": "epoch", "save_strategy": "epoch", "num_train_epochs": 10**4}
    settings |= {"load_best_model_at_end": True, "metric_for_best_model": "loss"}
    never_content = transformers.EarlyStoppingCallback(2, early_stopping_threshold=100)
    with streaming_job(tmp_path) as job:
        trainers = [
            Watched(job.config(rank), Seen(), arguments(tmp_path, **settings), callbacks=callbacks)
            for rank, callbacks in enumerate([[], [never_content]])
        ]
        saver, stopper = train(job, trainers)
    assert stopper.state.epoch == 3 and saver.state.epoch < 10**4
    assert_holds_final_model(job, stopper.model.state_dict())
    assert saver.evaluate()["eval_loss"] == pytest.approx(saver.state.best_metric)
    assert caplog.text.count("only rank 0 loads the best model") == 1


def test_the_best_checkpoint_outlasts_a_restart_and_is_never_an_earlier_runs(tmp_path):
    class Fail(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 7:
                raise KeyError("the script's own error")

    def run(name, every):
        settings = {"eval_strategy": "steps", "eval_steps": every, "save_steps": every}
        settings |= {"save_strategy": "steps", "max_steps": 12, "load_best_model_at_end": True}
        settings |= {"metric_for_best_model": "loss", "greater_is_better": True}  # so the first
        with Job(tmp_path / name) as job:
            args = arguments(tmp_path, **settings)
            with pytest.raises(KeyError):
                Watched(job.config(), Seen(), args, callbacks=[Fail()]).train()
            [trainer] = train(job, [Watched(job.config(), Seen(), args)])
        evaluated = [log["step"] for log in trainer.state.log_history if "eval_loss" in log]
        assert evaluated == list(range(every, 13, every))
        assert trainer.state.best_model_checkpoint.endswith(f"checkpoint-{every}")
        assert trainer.evaluate()["eval_loss"] == pytest.approx(trainer.state.best_metric)

    run("first", every=3)
    run("second", every=4)


def test_a_joiner_takes_up_the_jobs_step_and_schedule(tmp_path):
    has_joined, seen = threading.Event(), Seen()

    class Meet(TrainerCallback):
        def on_train_begin(self, args, state, control, **_):
            if args.process_index == 1:
                has_joined.set()

        def on_step_end(self, args, state, control, **_):
            if state.global_step == 40 and args.process_index == 0:
                joining.append(job.start(lambda _: joiner.train(), 1))
            while args.process_index == 0 and joining and not has_joined.wait(0.01):
                first._fit.sync.sync(0, None, 0)  # a joiner gets the optimizer's state in a call

    with Job(tmp_path / "job") as job:
        joining = []
        first, joiner = (
            Watched(job.config(rank), seen, arguments(tmp_path), callbacks=[Meet()])
            for rank in (0, 1)
        )
        train(job, [first])
        joining[0].result(PATIENCE)
    seen.assert_once_an_epoch(SAMPLES, epochs=2)
    assert joiner.steps.rates == {step: first.steps.rates[step] for step in range(41, 63)}


def test_a_stream_is_split_too(tmp_path):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(DATA[:40])

    seen = Seen()
    with streaming_job(tmp_path) as job:
        args = [arguments(tmp_path, max_steps=15) for _ in range(2)]
        train(job, [Watched(job.config(rank), seen, args[rank], data=Stream()) for rank in (0, 1)])
    assert sorted(seen.by_epoch[0]) == sorted([*range(40), *range(20)])


def test_what_cannot_work_in_a_job_is_refused(tmp_path):
    with Job(tmp_path) as job:
        with pytest.raises(ConfigurationError, match="auto_find_batch_size"):
            Watched(job.config(), Seen(), arguments(tmp_path, auto_find_batch_size=True))
        args = arguments(tmp_path)
        args.distributed_state = copy.copy(args.distributed_state)
        args.distributed_state.num_processes = 2
        with pytest.raises(ConfigurationError, match=r"Import voidps.transformers before"):
            Watched(job.config(), Seen(), args)


def test_a_release_without_one_of_the_hooks_is_refused(tmp_path, monkeypatch):
    monkeypatch.delattr(transformers.Trainer, "_run_epoch")
    with pytest.raises(ConfigurationError, match="has no _run_epoch"):
        Watched(VoidConfiguration(), Seen(), arguments(tmp_path))


def test_the_plain_trainer_with_a_wrapped_optimizer_is_warned_of(tmp_path):
    def work(config):
        model = models[config.rank]
        with DistributedOptimizer(torch.optim.SGD(model.parameters()), model, config) as optimizer:
            given = {"train_dataset": DATA, "optimizers": (optimizer, None)}
            transformers.Trainer(model, args, **given).train()
            optimizer.finish()

    models, args = [tiny_model(), tiny_model()], arguments(tmp_path, max_steps=2)
    with streaming_job(tmp_path) as job:
        with pytest.warns(RuntimeWarning, match="same batches.*voidps.transformers.Trainer"):
            job.run(work)
