"""How traffic, memory and time grow with the dimensions, the vocabulary and the corpus."""

import asyncio
import contextlib
import itertools
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import sized
from benchmarks.word2vec.contenders import VOIDPS, flags, script
from benchmarks.word2vec.workload import LINE_TOKENS, SETTINGS, dictionary_corpus, write_lines
from voidps import NodeRole, VoidConfiguration, VoidParameterServer
from voidps.word2vec import WordVectors


def _first_lines(folder, count):
    with dictionary_corpus(folder).open() as lines:
        return "".join(itertools.islice(lines, count))


async def _training_bytes(options):
    config = VoidConfiguration(master="127.0.0.1:0", shards=2, drivers={"skipgram": options})
    async with contextlib.AsyncExitStack() as stack:
        nodes = []
        for role in (NodeRole.MASTER, NodeRole.SHARD, NodeRole.SHARD, NodeRole.WORKER):
            nodes.append(await stack.enter_async_context(VoidParameterServer(config, role)))
            config = config.replace(master=nodes[0].address)
        await WordVectors(nodes[-1]).train()
        sent = sum(node.stats["bytes_sent"] for node in nodes)
        await nodes[-1].finish()
    return sent


def traffic(arguments):
    """All that four nodes send over real sockets until training ends, before the export."""
    folder = arguments.folder
    corpus, lines = folder / "million.txt", sized(1000, 2)
    corpus.write_text(_first_lines(folder, lines))
    for dimensions in (100, 400):
        options = SETTINGS | {"corpus": corpus, "dimensions": dimensions, "epochs": 1}
        sent = asyncio.run(_training_bytes(options))
        print(f"{dimensions} dimensions: {sent / lines / LINE_TOKENS:.1f} bytes a word")


def _watch(command):
    """The command's seconds, and the peak resident MB of the largest process of each role."""
    peaks, start = {}, time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        launcher = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        while launcher.poll() is None:
            with contextlib.suppress(psutil.Error, OSError):
                for process in (launcher, *launcher.children(recursive=True)):
                    roles = {"master", "shard", "worker"} & set(process.cmdline())
                    role = roles.pop() if roles else "command"
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    for kibibytes in re.findall(r"VmHWM:\s*(\d+)", status):
                        peaks[role] = max(peaks.get(role, 0), round(int(kibibytes) * 1024 / 1e6))
            time.sleep(0.1)
        if launcher.returncode:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()}")
    return time.perf_counter() - start, peaks


def memory(arguments):
    """A job file's run, so that a checkpoint, the model file and the vectors are all written."""
    words, dimensions, shards = sized((2_000_000, 300, 4), (1000, 16, 1))
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        job, corpus = Path(scratch, "job.yaml"), Path(scratch, "items.txt")
        write_lines(corpus, [f"item{i}" for i in np.random.default_rng(0).permutation(words)])
        options = {"corpus": corpus.name, "dimensions": dimensions, "min_count": 1, "epochs": 1}
        settings = {"shards": shards, "failure_timeout": 300}  # a busy machine is no failure
        job.write_text(json.dumps(settings | {"drivers": {"cbow": options}}))
        seconds, peaks = _watch([*VOIDPS, "run", job])
    slices = 2 * words * dimensions * 4 / shards / 1e6
    print(f"peak MB {peaks}, in {seconds:.0f} s")
    print(f"a shard's slices are {slices:.0f} MB")


def length(arguments):
    """The dictionaries once and ten times over, with the same vocabulary."""
    folder = arguments.folder
    text, vectors, runs = dictionary_corpus(folder).read_text(), folder / "copies.bin", {}
    for copies in sized([1, 10], [1, 2]):
        corpus = folder / f"copies-{copies}.txt"
        corpus.write_text(text * copies)
        settings = SETTINGS | {"min_count": 5 * copies}
        command = [*VOIDPS, "word2vec", corpus, "--cbow", "-o", vectors]
        commands = {
            "the command": command + flags(settings),
            "a generator": script("voidps", "generator", corpus, vectors, settings),
            "one shard, one epoch": command + flags(settings | {"shards": 1, "epochs": 1}),
        }
        for name in sized(commands, ["the command"]):
            seconds, peaks = _watch(commands[name])
            runs.setdefault(name, []).append(seconds)
            print(f"{name}, {copies} copies: {seconds:.1f} s, peak MB {peaks}", flush=True)
        corpus.unlink()
    for name, (short, long) in runs.items():
        print(f"{name}: {long / short:.1f} times the time")
