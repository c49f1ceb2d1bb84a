"""A job of real processes on loopback, whose nodes are functions that return their findings."""

import multiprocessing
import os
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait

from benchmarks.harness import sized
from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer

START_METHOD = sized("spawn", "fork")


def serve(config, announce):
    with ModelParameterServer(config, is_master=True) as server:
        announce(server.address)
        server.finish()


def run_job(settings, work, *arguments, master=serve, start_method=START_METHOD):
    """What `master(config, announce)` returns, and each worker's `work(config, *arguments)`."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    context, workers = multiprocessing.get_context(start_method), settings["workers"]
    with (
        context.Manager() as manager,
        ProcessPoolExecutor(1 + workers, context) as pool,
    ):
        addresses = manager.Queue()
        nodes = [pool.submit(_node, master, settings | {"master": "127.0.0.1:0"}, addresses.put)]
        nodes[0].add_done_callback(lambda _: addresses.put(None))
        settings = settings | {"master": addresses.get(timeout=120) or nodes[0].result()}
        for rank in range(workers):
            nodes.append(pool.submit(_node, work, settings | {"rank": rank}, *arguments))
        done, waiting = wait(nodes, return_when=FIRST_EXCEPTION)
        if waiting:
            for child in multiprocessing.active_children():
                child.terminate()
            raise next(node.exception() for node in done if node.exception())
        return nodes[0].result(), [node.result() for node in nodes[1:]]


def _node(function, settings, *arguments):
    return function(VoidConfiguration(**settings), *arguments)
