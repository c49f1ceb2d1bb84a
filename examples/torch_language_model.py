"""Fine-tune a small pretrained language model from Hugging Face on a text file.

    pip install ".[torch]" transformers
    voidps run configs/torch_language_model.yaml --set "args=[/path/to/book.txt]"

Every worker reads the file, and the job shares its passages out. The last twentieth is held out.
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from voidps.torch import DistributedOptimizer, ElasticLoader


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--length", type=int, default=64, help="tokens in a passage")
    parser.add_argument("--rate", type=float, default=5e-5)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--save", type=Path, help="a folder for from_pretrained to load")
    return parser.parse_args()


def read_passages(path, tokenizer, length):
    """The text's tokens in rows of `length`: those to train on, and those held out."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise SystemExit(f"cannot read {path} as UTF-8 text: {error}") from None
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    if len(tokens) < 2 * length:
        raise SystemExit(f"{path} has {len(tokens)} tokens; --length {length} needs {2 * length}")
    passages = tokens.unfold(0, length, length)
    held_out = max(1, len(passages) // 20)
    return passages[:-held_out], passages[-held_out:]


@torch.no_grad()
def mean_loss(model, passages):
    model.eval()
    parts = passages.to(model.device).split(8)
    return sum(model(part, labels=part).loss.item() * len(part) for part in parts) / len(passages)


def main():
    options = parse_options()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    passages, held_out = read_passages(options.text, tokenizer, options.length)
    model = AutoModelForCausalLM.from_pretrained(options.model).to(options.device).train()
    plain = torch.optim.AdamW(model.parameters(), lr=options.rate, fused=True)

    with DistributedOptimizer(plain, model) as optimizer:
        server = optimizer.server
        # Workers may come and go, and the run may be resumed: the loader keeps the job's place.
        loader = ElasticLoader(
            passages, optimizer, options.batch_size, epochs=options.epochs, shuffle=True
        )
        for batch in loader:
            tokens = batch.to(model.device)
            optimizer.param_groups[0]["lr"] = options.rate * (1 - 0.98 * loader.progress)
            optimizer.zero_grad()
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step(samples=len(tokens))
            server.report(loss=loss.item(), progress=loader.progress)
        optimizer.finish()

    if server.rank == 0:
        print(f"held-out loss: {mean_loss(model, held_out):.3f}")
        if options.save:
            model.save_pretrained(options.save)
            tokenizer.save_pretrained(options.save)


if __name__ == "__main__":
    main()
