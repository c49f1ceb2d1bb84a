"""Hugging Face's Trainer and Lightning on voidps, beside the same scripts under their own DDP."""

import os
import statistics
import tempfile
import time
import warnings
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path

# isort: off
from benchmarks.ddp.job import fork_all  # first, since it limits the libraries' threads

# isort: on
import letters_data
import lightning
import torch
import torch.distributed as dist
import transformers
import transformers_lora
from huggingface_hub import snapshot_download
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

import voidps.transformers
from benchmarks import ROOT, harness
from benchmarks.ddp.methods import NEVER_FREED, Meeting, Voidps
from benchmarks.harness import header, line, sized
from benchmarks.network import hosts
from voidps.lightning import VoidStrategy

WORKERS, BATCH_SIZE, EPOCHS, RATE, WARM_UP = 2, 8, 2, 3e-3, 50
WINDOWS = sized(8000, 64)
LORA_TEXT = "/usr/share/common-licenses/GPL-3"


@dataclass(frozen=True)
class Streaming(Voidps):
    driver: str = "streaming"

    def configuration(self, meeting, master):
        return super().configuration(meeting, master).replace(output=meeting.folder / "job")

    def enter(self, meeting, rank):
        os.environ.update(
            self.configuration(meeting, meeting.address()).replace(rank=rank).to_env()
        )


STREAMING = Streaming()


def enter_ddp(meeting, rank):
    """As under torchrun."""
    names = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": WORKERS, "LOCAL_WORLD_SIZE": WORKERS}
    names |= {"GROUP_RANK": 0, "TORCHELASTIC_RUN_ID": 0, "MASTER_ADDR": "127.0.0.1"}
    os.environ.update({name: str(value) for name, value in names.items()}, GLOO_SOCKET_IFNAME="lo")
    store = (meeting.folder / "store").as_uri()
    dist.init_process_group("gloo", store, rank=rank, world_size=WORKERS)


def run_job(folder, work, *, ours=True, link="loopback"):
    """What each worker's `work(meeting)` returns."""

    def worker(host, rank):
        host.enter()
        (STREAMING.enter if ours else enter_ddp)(meeting, rank)
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
            return work(meeting)

    def master():
        meeting.master.enter()
        meeting.is_over.set()
        STREAMING.serve(meeting)

    with hosts(WORKERS + 1, link) as machines:
        meeting = Meeting(Path(folder), machines[-1], WORKERS)
        nodes = [(worker, machines[rank], rank) for rank in range(WORKERS)]
        return fork_all(nodes + [(master,)] * ours)[:WORKERS]


# Beside DDP


def fit_with_trainer(model, data, note, folder, seed, ours):
    class Noting(voidps.transformers.Trainer if ours else transformers.Trainer):
        def training_step(self, model, inputs, *others):
            note(int(self.state.epoch), inputs.pop("number"))
            return super().training_step(model, inputs, *others)

    args = transformers.TrainingArguments(
        folder,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH_SIZE,
        learning_rate=RATE,
        warmup_steps=WARM_UP,
        seed=seed,
        save_strategy="no",
        remove_unused_columns=False,
        disable_tqdm=True,
        use_cpu=True,
    )
    NEVER_FREED.append(trainer := Noting(model, args, train_dataset=data))
    trainer.train()


def fit_with_lightning(model, data, note, folder, seed, ours):
    class Noting(lightning.LightningModule):
        def training_step(self, batch):
            note(self.current_epoch, batch.pop("number"))
            return self.model(**batch).loss

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), RATE, weight_decay=0, fused=True)
            steps = self.trainer.estimated_stepping_batches
            scheduler = transformers.get_linear_schedule_with_warmup(optimizer, WARM_UP, steps)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    lightning.seed_everything(seed, verbose=False)
    module = Noting()
    module.model = model
    trainer = lightning.Trainer(
        strategy=VoidStrategy() if ours else "ddp",
        accelerator="cpu",
        devices=WORKERS,
        max_epochs=EPOCHS,
        gradient_clip_val=1,
        barebones=True,
    )
    NEVER_FREED.append(trainer)
    trainer.fit(module, DataLoader(data, BATCH_SIZE, shuffle=True))


def beside_ddp(fit, options):
    text, held_out = map(torch.from_numpy, letters_data.load())
    every = len(text) // WINDOWS  # so that the windows are from all over the dictionary
    windows = text.unfold(0, letters_data.WINDOW, every)[:WINDOWS].long()
    data = [{"input_ids": row, "labels": row, "number": n} for n, row in enumerate(windows)]
    sizes = {"n_embd": sized(64, 8), "n_layer": 2, "n_head": 4, "n_positions": letters_data.WINDOW}
    sizes |= {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    config = GPT2Config(vocab_size=letters_data.ALPHABET, bos_token_id=0, eos_token_id=0, **sizes)

    def work(seed, ours, meeting):
        torch.manual_seed(seed)
        model, seen = GPT2LMHeadModel(config), Counter()

        def note(epoch, numbers):
            seen.update((epoch, number) for number in numbers.tolist())

        fit(model, data, note, meeting.folder / "library", seed, ours)
        with torch.no_grad():
            return model.eval()(held_out, labels=held_out).loss.item(), seen

    header("seed", "DDP", "voidps", "difference", "samples shared", "samples missed")
    differences = []
    for seed in range(options.seeds):
        results = []
        for ours in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                results.append(run_job(folder, partial(work, seed, ours), ours=ours))
        ((theirs, _), _), ((loss, first), (_, second)) = results
        differences.append(loss / theirs - 1)
        shared, missed = len(first & second), EPOCHS * WINDOWS - len(first | second)
        line(seed, f"{theirs:.4f}", f"{loss:.4f}", f"{differences[-1]:+.2%}", shared, missed)
    print(f"\nmean difference in held-out loss: {statistics.mean(differences):+.2%}")


# LoRA


def lora(_):
    def work(meeting):
        class Timing(transformers.TrainerCallback):
            def on_optimizer_step(self, *_, **__):
                stepped.append(time.perf_counter())

        words = [text, f"--model={model}", f"--save={meeting.folder / 'adapter'}"]
        options = transformers_lora.parse_options(
            words + sized([], ["--length=32", "--epochs=0.1"])
        )
        tokenizer, stepped = AutoTokenizer.from_pretrained(model), []
        base = AutoModelForCausalLM.from_pretrained(model)
        meeting.barrier.wait()  # the job starts when both have loaded it
        loaded = time.perf_counter()
        trainer = transformers_lora.make_trainer(options, base, tokenizer)
        trainer.add_callback(Timing())
        trainer.train()
        trainer.save_model()
        return stepped[0] - loaded, trainer.evaluate()["eval_loss"]

    # It is fetched here, since the workers' hosts reach nothing but each other.
    wanted = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
    model = os.environ.get("LANGUAGE_MODEL") or snapshot_download(
        "distilbert/distilgpt2", allow_patterns=wanted
    )
    text = sized(LORA_TEXT, str(ROOT / "LICENSE"))
    fork_all([(STREAMING.cold_start,)])  # kernels are compiled, but each worker has to load them
    with tempfile.TemporaryDirectory() as name:
        (seconds, loss), (others_seconds, _) = run_job(name, work, link="10mbit")
        folder = Path(name)
        adapter = (folder / "adapter" / "adapter_model.safetensors").stat().st_size
        kinds = {
            "the master's": "job/checkpoints/*",
            "a worker's": "job/workers/*/checkpoints/*",
            "Trainer's own": "adapter/checkpoint-*",
        }
        sizes = {kind: max(map(bytes_in, folder.glob(where))) for kind, where in kinds.items()}
    print(f"the first step ends {max(seconds, others_seconds):.2f} s after loading the model")
    print(f"held-out loss {loss:.3f}; the adapter has {adapter:,} bytes")
    header("largest checkpoint", "bytes", "times the adapter")
    for kind, size in sizes.items():
        line(kind, f"{size:,}", f"{size / adapter:.1f}")


def bytes_in(path):
    return sum(each.stat().st_size for each in [path, *path.rglob("*")] if each.is_file())


def main():
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=sized(3, 1))
    rows = {
        "trainer": partial(beside_ddp, fit_with_trainer),
        "lightning": partial(beside_ddp, fit_with_lightning),
        "lora": lora,
    }
    harness.run_rows(parser, rows)


if __name__ == "__main__":
    main()
