"""The public surface of whichever voidps is imported, as plain data. `record.py` saves it."""

import dataclasses
import dis
import enum
import importlib
import inspect
import itertools
import pkgutil
from importlib.metadata import entry_points
from pathlib import Path
from typing import get_type_hints

import typer.main

from voidps import VoidConfiguration

MODULES = [
    "voidps",
    "voidps.averaging",
    "voidps.blocking",
    "voidps.replica",
    "voidps.sharing",
    "voidps.testing",
    "voidps.torch",
    "voidps.transport",
    "voidps.word2vec",
]
DRIVERS = ["averaging", "cbow", "gradient_sharing", "skipgram"]

# These have no underscore, but only voidps itself calls them, and the manual does not promise them.
INTERNAL = {
    "Algorithm": "combiner split",
    "Buffer": "*",
    "DeadlockError": "*",
    "Clipboard": "expire",
    "DriverContext": "__init__ claim failure hang_up tasks",
    "DriverOptions": "__init__ model_config",
    "GradientsAccumulator": "local require_finite",
    "LeasedBatches": "trained",
    "Ledger": "apply buffer_givers from_record record",
    "LocalModel": "copy_from pull push",
    "ParallelWrapper": "trainer_fitted trainer_is_idle",
    "ParameterServerTrainer": "is_idle",
    "Peer": "via",
    "ReplicaDriver": "first_model is_observer local master_id observation observed_layout run side "
    "state_provider",
    "SharedModel": "take_over",
    "StepFunction": "new_state scale step",
    "Storage": "__init__ is_exported overlaps restore",
    "Strategy": "has_momentum move takes_mean weighting",
    "TrainerProvider": "drivers message_types preflight",
    "TrainingDriver": "has_work",
    "VoidConfiguration": "finished_runs model_config model_post_init",
    "AppliedUpdate": "__init__",
    "Work": "__init__",
    "TrainableModel": "__init__",
    "ZmqTransport": "changed deadline_moved dial disown hang_up now random_bytes transmit",
}
PROTOCOL_METHODS = ["__init__", "__enter__", "__exit__", "__aenter__", "__aexit__"]


def public_objects():
    for name in MODULES:
        module = importlib.import_module(name)
        names = ["ModelParameterServer"] if name == "voidps.blocking" else module.__all__
        yield from ((f"{name}.{n}", getattr(module, n)) for n in names if INTERNAL.get(n) != "*")


def names():
    return {path: describe(thing) for path, thing in public_objects()}


def describe(thing):
    """A class or a module gives a mapping of its members, and anything else one line."""
    if inspect.ismodule(thing):
        functions = inspect.getmembers(thing, inspect.isfunction)
        return {n: signature(f) for n, f in functions if n[0] != "_" and _is_ours(f)}
    if inspect.isfunction(thing):
        return signature(thing)
    if not inspect.isclass(thing):
        return "attribute"
    hidden = " ".join(INTERNAL.get(base.__name__, "") for base in thing.__mro__).split()
    return {
        "(bases)": [b.__name__ for b in thing.__mro__[1:] if _is_public_base(b)],
        "(abstract)": sorted(getattr(thing, "__abstractmethods__", ())),
        **{name: member(thing, name) for name in sorted(_member_names(thing) - set(hidden))},
    }


def member(cls, name):
    if issubclass(cls, enum.Enum) and name in cls.__members__:
        return f"member {cls[name].value!r}" if issubclass(cls, str) else "member"
    if inspect.isfunction(found := inspect.getattr_static(cls, name, None)):
        return signature(found, skip=1)
    if isinstance(found, classmethod | staticmethod):
        return signature(getattr(cls, name))
    return "attribute"


def signature(function, skip=0):
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    plain = [p.replace(annotation=p.empty, default=_literal(p.default)) for p in parameters]
    return f"{'async ' * inspect.iscoroutinefunction(function)}def {inspect.Signature(plain)}"


def commands():
    """Each command's arguments, in order, and flags."""
    root = typer.main.get_command(pkgutil.resolve_name("voidps.cli.app:app"))
    return {
        f"voidps {name}".strip(): dict(_parameters(command))
        for name, command in {"": root, **root.commands}.items()
    }


def settings():
    """The defaults of the job's keys and of each driver's options."""
    drivers = {name: pkgutil.resolve_name(plugins()[name]) for name in DRIVERS}
    job = VoidConfiguration().job_settings()
    return {"job": job} | {name: _defaults(driver.Options) for name, driver in drivers.items()}


def plugins():
    return {point.name: point.value for point in entry_points(group="voidps.trainers")}


def _member_names(cls):
    found = set()
    for base in filter(_is_ours, cls.__mro__):
        found |= {*vars(base), *inspect.get_annotations(base)}
        for method in filter(inspect.isfunction, vars(base).values()):
            found |= _assigned_to_self(method)
    found |= set(getattr(cls, "__members__", ()))
    return {name for name in found if name[0] != "_" or name in PROTOCOL_METHODS}


def _assigned_to_self(method):
    code = list(dis.get_instructions(inspect.unwrap(method)))
    return {
        store.argval
        for load, store in itertools.pairwise(code)
        if store.opname == "STORE_ATTR" and load.argrepr.endswith("self")
    }


def _is_ours(thing):
    return thing.__module__.startswith("voidps")


def _is_public_base(base):
    if _is_ours(base):
        return any(base is thing for _, thing in public_objects())
    return base.__name__ in ("ValueError", "Exception", "Mapping", "Optimizer", "BaseModel", "str")


def _literal(default):
    is_plain = isinstance(default, int | float | str | tuple | None)
    if default is inspect.Parameter.empty or (is_plain and not isinstance(default, enum.Enum)):
        return default
    return "<object>"


def _parameters(command):
    arguments, hints = 0, get_type_hints(inspect.unwrap(command.callback))
    for parameter in command.params:
        facts = {"required": parameter.required, "default": _as_json(parameter.default)}
        if isinstance(kind := hints.get(parameter.name), enum.EnumType):
            facts["choices"] = [choice.value for choice in kind]
        if parameter.param_type_name == "argument":
            arguments += 1
            yield f"argument {arguments}", facts
        else:
            facts |= {"takes a value": not parameter.is_flag, "repeats": parameter.multiple}
            yield from ((flag, facts) for flag in (*parameter.opts, *parameter.secondary_opts))


def _defaults(options):
    return {
        name: "<required>"
        if field.is_required()
        else _as_json(field.get_default(call_default_factory=True))
        for name, field in options.model_fields.items()
    }


def _as_json(value):
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value) or isinstance(value, Path):
        return str(value)
    return value
