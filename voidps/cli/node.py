"""`voidps node`."""

import asyncio
import sys

from voidps.cli.text import outlast_full_disk, print_error
from voidps.config import Address, VoidConfiguration
from voidps.config.later_runs import first_run, run_after
from voidps.config.values import Role
from voidps.errors import ConfigurationError
from voidps.launch.host import host_node, log_to_stderr
from voidps.launch.nodes import with_port
from voidps.launch.preflight import check_node
from voidps.launch.script import run_script
from voidps.node import NodeRole, Outcome, VoidParameterServer


def run_node(config: VoidConfiguration, role: Role, *, resume: bool, adopt: bool) -> int:
    if adopt and role != "master":
        raise ConfigurationError(f"--adopt is for the master; a {role} just joins")
    if role == "master" and config.rank is not None:
        raise ConfigurationError("--rank is for shards and workers; a job has one master")
    if role == "shard" and (config.rank or 0) >= config.shards:
        cause = f"the job has {config.shards}, so there is no shard {config.rank or 0}"
        raise config.error_at("shards", cause=cause)
    check_node(config, role)
    outlast_full_disk()
    log_to_stderr()

    def announce(address: str) -> None:
        print(f"the {role} is listening at {address}", file=sys.stderr, flush=True)

    if role == "worker" and config.script is not None:
        ending = asyncio.run(run_script(config))
    else:
        node = VoidParameterServer(config, NodeRole[role.upper()], resume=resume, adopt=adopt)
        while (ending := asyncio.run(host_node(node, announce))).finished_runs:
            config = with_port(config, Address.parse(node.address).port)
            config = run_after(ending.finished_runs, first_run(config, len(ending.finished_runs)))
            node = VoidParameterServer(config, NodeRole.MASTER, resume=resume)
    if ending.outcome is Outcome.FAILED:
        print_error(str(ending))
    elif ending.outcome is Outcome.INTERRUPTED and role != "worker" and config.output is not None:
        print(
            f"the {role} has stopped; --resume continues from the checkpoint in {config.output}",
            file=sys.stderr,
        )
    else:
        print(f"the {role} has {'finished' if ending.code == 0 else 'stopped'}", file=sys.stderr)
    return ending.code
