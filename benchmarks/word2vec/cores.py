"""What a second core gives skip-gram, on threads and on shards, and why."""

import resource
import time

import numpy as np

from benchmarks import harness
from benchmarks.word2vec.contenders import Contender
from benchmarks.word2vec.speed import tiny_job
from benchmarks.word2vec.workload import SETTINGS, dictionary_corpus
from voidps.word2vec import SkipGramRequest
from voidps.word2vec.files.corpus import Corpus
from voidps.word2vec.options import Word2VecOptions
from voidps.word2vec.settings import Settings
from voidps.word2vec.shard.tables import Tables, warm_up
from voidps.word2vec.text.counting import WordCounter
from voidps.word2vec.text.schedule import Schedule
from voidps.word2vec.text.sources import CorpusSource

# way, threads or shards, and cores
RUNS = [("file", 1, 1), ("file", 2, 2), ("shards", 1, 1), ("shards", 1, 2), ("shards", 2, 2)]


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _whole_commands(folder):
    if not harness.TINY:
        tiny_job(folder)  # compiles the kernels
        tiny_job(folder, "--shards=1")
    harness.header("Trains on", "Cores", "Seconds", "CPU seconds")
    for way, width, cores in harness.sized(RUNS, RUNS[:1]):
        before = _children_cpu()
        seconds = Contender("voidps", "skipgram", width, way).run(folder, cores)
        name = f"{'shards' if way == 'shards' else 'threads'}: {width}"
        harness.line(name, cores, f"{seconds:.1f}", f"{_children_cpu() - before:.1f}")


def _shard_seconds(schedule, counts, columns):
    """CPU seconds of one shard's arithmetic in a whole run, by part. No message is sent."""
    tables, spent = Tables(counts, slice(0, columns), schedule.settings), np.zeros(3)
    for block in schedule.blocks(0):
        for frame in range(block.windows.frame_count):
            request = SkipGramRequest(*block.windows.frame(frame), 0.01, block.seed + frame)
            times = [time.process_time()]
            step = tables.plan(request)
            times.append(time.process_time())
            dots = tables.dots([step])
            times.append(time.process_time())
            tables.update(step, dots)
            spent += np.diff([*times, time.process_time()])
    return spent


def _shard_work(path):
    options = Word2VecOptions(corpus=path, **SETTINGS)
    corpus = Corpus(path, options.encoding)
    vocabulary, _ = WordCounter(corpus, options).count_all()
    settings = Settings.of(options, cbow=False)
    schedule = Schedule(CorpusSource(corpus, vocabulary), vocabulary.counts, settings, workers=1)
    warm_up(hs=False)
    harness.header("Columns", "Negatives and rates", "Dot products", "Update", "CPU seconds")
    for columns in (100, 50):
        spent = _shard_seconds(schedule, vocabulary.counts, columns)
        harness.line(columns, *(f"{seconds:.1f}" for seconds in (*spent, spent.sum())))


def cores(arguments):
    corpus = dictionary_corpus(arguments.folder)
    _whole_commands(arguments.folder)
    _shard_work(corpus)
