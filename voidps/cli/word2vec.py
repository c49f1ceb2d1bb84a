"""`voidps word2vec`: the word2vec job without a job file."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

# Every shard repeats some work for each window, so narrower slices would add little speed.
NARROWEST_SLICE = 16


def word2vec(
    context: typer.Context,
    corpus: Annotated[
        Path,
        typer.Argument(
            metavar="CORPUS", help="A text file or a folder of them; .gz, .bz2 and .xz are read."
        ),
    ],
    vectors: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="The vectors: .bin is binary, else text."),
    ] = None,
    save_model: Annotated[
        Path | None, Option(metavar="FILE", help="Save the whole model, to go on from later.")
    ] = None,
    from_model: Annotated[
        Path | None,
        Option(metavar="FILE", help="Go on from a saved model, whose settings are the defaults."),
    ] = None,
    shards: Annotated[
        int | None, Option(min=0, help="Run as a job, on processes that share the columns.")
    ] = None,
    threads: Annotated[
        int | None, Option(min=1, help="Threads that train without a job; 1 is repeatable.")
    ] = None,
    workers: Annotated[int, Option(min=1, help="A job's processes that share the corpus.")] = 1,
    cbow: Annotated[bool, Option("--cbow", help="Train CBOW instead of skip-gram.")] = False,
    hs: Annotated[bool, Option("--hs", help="Train the hierarchical softmax too.")] = False,
    negative: Annotated[int, Option(help="Negative samples; 0 leaves --hs alone.")] = 5,
    dimensions: Annotated[int, Option(help="The length of a vector.")] = 100,
    window: Annotated[
        str, Option(metavar="N|all", help="The most words to each side; `all` is the whole line.")
    ] = "5",
    min_count: Annotated[int, Option(help="Rarer words are left out.")] = 5,
    sample: Annotated[float, Option(help="Thin out words above this share; 0 keeps all.")] = 1e-3,
    epochs: Annotated[int, Option(help="Passes over the corpus.")] = 5,
    alpha: Annotated[float, Option(help="The first learning rate. It falls linearly.")] = 0.025,
    ns_exponent: Annotated[float, Option(help="Negatives follow count to this power.")] = 0.75,
    seed: Annotated[int, Option(help="Of first values, windows and negatives.")] = 1,
    init: Annotated[
        Path | None, Option(metavar="FILE", help="Start from the vectors in a word2vec file.")
    ] = None,
    keep_init_words: Annotated[
        bool, Option("--keep-init-words", help="Keep the words of --init that the corpus lacks.")
    ] = False,
    encoding: Annotated[str, Option(metavar="NAME", help="Of the corpus.")] = "utf-8",
) -> None:
    """Train word vectors on a corpus of whitespace-separated tokens."""
    from voidps.config import VoidConfiguration
    from voidps.errors import ConfigurationError
    from voidps.word2vec.options import Word2VecOptions

    is_job = shards is not None or workers > 1
    if is_job and threads is not None:
        raise ConfigurationError("--threads is for one process: leave out --shards and --workers")
    if vectors is None and save_model is None:
        raise ConfigurationError("say where the result goes: give -o, --save-model or both")
    options: dict[str, Any] = {
        "cbow": cbow,
        "corpus": str(corpus),
        "vectors": vectors and str(vectors),
        "save_model": save_model and str(save_model),
        "from_model": from_model and str(from_model),
        "keep_init_words": keep_init_words,
        "init": init and str(init),
        "encoding": encoding,
        "hs": hs,
        "negative": negative,
        "dimensions": dimensions,
        "window": window,
        "min_count": min_count,
        "sample": sample,
        "epochs": epochs,
        "alpha": alpha,
        "ns_exponent": ns_exponent,
        "seed": seed,
    }
    if from_model is not None:
        options |= _inherited(from_model, context)
    cbow = options.pop("cbow")
    driver = "cbow" if cbow else "skipgram"
    config = VoidConfiguration(
        shards=default_shards(options["dimensions"]) if shards is None else shards,
        workers=workers,
        drivers={driver: options},
        max_restarts=0,  # there is no folder for checkpoints, so all would start from nothing
    )
    try:
        checked = config.driver_options(driver, Word2VecOptions)
    except ConfigurationError as error:
        raise ConfigurationError(_in_flags(str(error))) from None
    if is_job:
        from voidps.cli.run import run_job

        if code := run_job(config):
            raise typer.Exit(code)
    else:
        from voidps.cli.word2vec_threads import train_here

        has_seed = _is_given(context, "seed")
        train_here(checked, cbow, threads or default_threads(checked.dimensions, has_seed))
    for result, path in {"model is": save_model, "vectors are": vectors}.items():
        if path is not None:
            print(f"The {result} in {path}")


def _inherited(path: Path, context: typer.Context) -> dict[str, Any]:
    """A saved model's settings, for the flags that were not given."""
    from voidps.word2vec.files.model_file import ModelReader

    with ModelReader(path.expanduser()) as reader:
        keywords = reader.about.keywords
        saved = keywords.options(reader.total_count) | {"cbow": not keywords.sg}
    flags = saved.keys() & context.params.keys()
    return {key: saved[key] for key in flags if not _is_given(context, key)}


def _is_given(context: typer.Context, flag: str) -> bool:
    source = context.get_parameter_source(flag)
    return source is not None and source.name != "DEFAULT"


def default_threads(dimensions: int, has_seed: bool) -> int:
    """A seed gives the same vectors wherever it would on a job's default of one shard."""
    from voidps.launch.cores import usable_cores

    return 1 if has_seed and default_shards(dimensions) == 1 else usable_cores()


def default_shards(dimensions: int) -> int:
    """One core is left to the worker and to the nodes' network threads."""
    from voidps.launch.cores import usable_cores

    return max(1, min(usable_cores() - 1, dimensions // NARROWEST_SLICE))


def _in_flags(message: str) -> str:
    """`drivers.cbow.min_count: ...` as this command spells it: `--min-count: ...`."""

    def flag(key: re.Match[str]) -> str:
        return f"--{key[1].replace('_', '-')}: " if key[1] else ""

    return re.sub(r"^drivers\.\w+\.?(\w*): ", flag, message, flags=re.MULTILINE)
