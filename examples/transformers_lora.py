"""Fine-tune distilgpt2 on a text file, with LoRA and Hugging Face's Trainer.

    pip install ".[transformers]" peft
    voidps run configs/transformers_lora.yaml --set "args=[/path/to/book.txt]"

Only the import of Trainer is voidps's. The last twentieth of the text is held out.
"""

import argparse
from pathlib import Path

from peft import LoraConfig, get_peft_model
from torch_language_model import read_passages
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments

from voidps.transformers import Trainer


def parse_options(words=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--epochs", type=float, default=2)
    parser.add_argument("--length", type=int, default=64, help="tokens in a passage")
    parser.add_argument("--save", default="runs/lora_adapter", help="a folder for PEFT to load")
    return parser.parse_args(words)


def make_trainer(options, base, tokenizer):
    train, held_out = (
        [{"input_ids": passage, "labels": passage} for passage in passages]
        for passages in read_passages(options.text, tokenizer, options.length)
    )
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", r=8, fan_in_fan_out=True))
    args = TrainingArguments(
        options.save,
        num_train_epochs=options.epochs,
        per_device_train_batch_size=2,
        learning_rate=2e-3,
        logging_steps=10,
        eval_strategy="epoch",
        save_strategy="epoch",
        disable_tqdm=True,
    )
    return Trainer(model=model, args=args, train_dataset=train, eval_dataset=held_out)


def main():
    options = parse_options()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    trainer = make_trainer(options, AutoModelForCausalLM.from_pretrained(options.model), tokenizer)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
