"""What may differ between a record of the release and today's code: growth, and nothing else."""

import inspect
from inspect import Parameter

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def breaks(released, today, path=""):
    """Yield a line for each promise of `released` that `today` does not keep."""
    if isinstance(released, dict) and isinstance(today, dict):
        for key, value in released.items():
            if key not in today:
                yield f"{path}/{key} has gone"
            elif key == "(abstract)":
                yield from (f"{path} now requires {name}" for name in {*today[key]} - {*value})
            elif key in ("(bases)", "choices", "keys"):
                yield from (f"{path}/{key} lost {name}" for name in {*value} - {*today[key]})
            elif value != "<required>" and (key, value) != (
                "required",
                True,
            ):  # may be optional now
                yield from breaks(value, today[key], f"{path}/{key}")
    elif isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        for index, (old, new) in enumerate(zip(released, today, strict=True)):
            yield from breaks(old, new, f"{path}/{index}")
    elif released != today and not _takes_the_same_calls(released, today):
        yield f"{path} was {released!r} and is {today!r}"


def _takes_the_same_calls(released, today):
    old, new = _parameters(released), _parameters(today)
    if old is None or new is None or released.split()[0] != today.split()[0]:
        return False
    old_order, new_order = ([p.name for p in ps if p.kind in _POSITIONAL] for ps in (old, new))
    old_named, new_named = ({p.name: p for p in ps if p.kind not in _VARIADIC} for ps in (old, new))
    return (
        new_order[: len(old_order)] == old_order
        and {p.kind for p in old if p.kind in _VARIADIC} <= {p.kind for p in new}
        and all(name in new_named and _keeps(p, new_named[name]) for name, p in old_named.items())
        and all(p.default is not p.empty or name in old_named for name, p in new_named.items())
    )


def _keeps(old, new):
    keeps_kind = new.kind in (old.kind, Parameter.POSITIONAL_OR_KEYWORD)
    return keeps_kind and old.default in (old.empty, new.default)


def _parameters(line):
    if not isinstance(line, str) or not line.startswith(("def (", "async def (")):
        return None
    function = eval(f"lambda {line.partition('(')[2][:-1]}: None", {"inf": float("inf")})
    return list(inspect.signature(function).parameters.values())
