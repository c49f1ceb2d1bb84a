"""`voidps node`."""

import asyncio
import sys

from voidps.cli.text import outlast_full_disk, prefixed, print_error, print_output
from voidps.config import Address, VoidConfiguration
from voidps.config.later_runs import first_run, run_after
from voidps.config.values import Role
from voidps.errors import ConfigurationError
from voidps.launch.host import host_node, host_relay, log_to_stderr
from voidps.launch.nodes import with_port
from voidps.launch.preflight import check_node
from voidps.launch.script import run_machine, run_script
from voidps.node import NodeRole, Outcome, VoidParameterServer


def run_node(
    config: VoidConfiguration, role: Role, *, resume: bool, adopt: bool, count: int | None = None
) -> int:
    if count is not None and role != "worker":
        raise ConfigurationError(f"--count is for workers; start each {role} by itself")
    if adopt and role != "master":
        raise ConfigurationError(f"--adopt is for the master; a {role} just joins")
    if role == "master" and config.rank is not None:
        raise ConfigurationError(
            "--rank is for shards and workers, and for relays; a job has one master"
        )
    if role == "shard" and (config.rank or 0) >= config.shards:
        cause = f"the job has {config.shards}, so there is no shard {config.rank or 0}"
        raise config.error_at("shards", cause=cause)
    check_node(config, role)
    outlast_full_disk()
    log_to_stderr()

    def announce(address: str) -> None:
        print(f"the {role} is listening at {address}", file=sys.stderr, flush=True)

    if count is not None:
        ending = asyncio.run(run_machine(config, count, _show))
    elif role == "worker" and config.script_arguments:
        ending = asyncio.run(run_script(config))
    elif role == "relay":
        ending = asyncio.run(host_relay(config, announce, config.failure_timeout))
    else:
        node = VoidParameterServer(config, NodeRole[role.upper()], resume=resume, adopt=adopt)
        while (ending := asyncio.run(host_node(node, announce))).finished_runs:
            config = with_port(config, Address.parse(node.address).port)
            config = run_after(ending.finished_runs, first_run(config, len(ending.finished_runs)))
            node = VoidParameterServer(config, NodeRole.MASTER, resume=resume)
    is_resumable = role in ("master", "shard") and config.output is not None
    if ending.outcome is Outcome.FAILED:
        print_error(str(ending))
    elif ending.outcome is Outcome.INTERRUPTED and is_resumable:
        print(
            f"the {role} has stopped; --resume continues from the checkpoint in {config.output}",
            file=sys.stderr,
        )
    else:
        who = "the workers have" if (count or 1) > 1 else f"the {role} has"
        print(f"{who} {'finished' if ending.code == 0 else 'stopped'}", file=sys.stderr)
    return ending.code


def _show(node: str, line: str) -> None:
    print_output(prefixed(node, line))
