"""Hosts on one machine: a network namespace each, joined by veth pairs to a bridge."""

import ctypes
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache

import psutil

from benchmarks.harness import TINY, Unavailable

_CLONE_NEWNET = 0x40000000


@dataclass(frozen=True)
class Host:
    ip: str = "127.0.0.1"
    interface: str = "lo"
    namespace: str | None = None

    def enter(self) -> None:
        """Move the calling process, which must have only one thread, onto this host."""
        if self.namespace:
            with open(f"/run/netns/{self.namespace}") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), f"cannot enter {self.namespace}")

    def bytes_both_ways(self) -> int:
        counters = psutil.net_io_counters(pernic=True)[self.interface]
        return counters.bytes_sent + counters.bytes_recv


@contextmanager
def hosts(count: int, link: str, others: Mapping[int, str] | None = None) -> Iterator[list[Host]]:
    """`link` is "loopback", "unshaped", or a rate for tc such as "100mbit".

    `others` gives some of the hosts, by index, another.
    """
    if link == "loopback" or (TINY and not has_namespaces()):
        yield [Host()] * count
        return
    require_namespaces()
    with ExitStack() as stack:
        switch = stack.enter_context(_namespace("switch"))
        _run(f"ip -n {switch} link add bridge0 up type bridge")
        made = []
        for index in range(count):
            name = stack.enter_context(_namespace(str(index)))
            host, port = Host(f"10.77.0.{index + 1}", "eth0", name), f"port{index}"
            _run(f"ip -n {switch} link add {port} type veth peer name eth0 netns {name}")
            _run(f"ip -n {switch} link set {port} master bridge0 up")
            _run(f"ip -n {name} address add {host.ip}/24 dev eth0")
            _run(f"ip -n {name} link set eth0 up")
            _run(f"ip -n {name} link set lo up")
            if (rate := (others or {}).get(index, link)) != "unshaped":
                shape = f"root tbf rate {rate} burst 64kb latency 100ms"
                _run(f"tc -n {switch} qdisc add dev {port} {shape}")
                _run(f"tc -n {name} qdisc add dev eth0 {shape}")
            made.append(host)
        yield made


@cache
def has_namespaces() -> bool:
    try:
        with _namespace("probe") as name:
            _run(f"ip -n {name} link add bridge0 type bridge")
            _run(f"ip -n {name} link add port0 type veth peer name eth0")
            _run(f"tc -n {name} qdisc add dev eth0 root tbf rate 1mbit burst 64kb latency 1ms")
    except (OSError, subprocess.CalledProcessError):
        return False
    return True


def require_namespaces() -> None:
    if not has_namespaces():
        raise Unavailable("this row makes network namespaces, which takes root and iproute2")


@contextmanager
def _namespace(label: str) -> Iterator[str]:
    name = f"voidps-benchmark-{os.getpid()}-{label}"
    _run(f"ip netns add {name}")
    try:
        yield name
    finally:
        _run(f"ip netns delete {name}")


def _run(command: str) -> None:
    subprocess.run(command.split(), check=True)
