"""Expands one item of `cases` over its `params`, its random draws and its dtypes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from orchestrator.config import arguments, families
from orchestrator.config.expressions import Params, fill, fill_words
from orchestrator.config.files import File
from orchestrator.config.model import CaseSpec, Grid, RandomSpec, Repeats, Rows
from orchestrator.config.problems import Invalid, Location, Problems
from orchestrator.config.validation import salvage, validate
from runners.ops import OPS
from runners.worker.case import Case

ALL_PARAMETERS = {name for op in (*OPS, "region") for name in arguments.parameters(op)}

Named = tuple[str, list[Case]]
"""A name, and its case in each dtype."""


@dataclass(frozen=True)
class Entry:
    """An item of `cases`, read just far enough to know how many cases it makes."""

    data: dict[str, Any]
    """Without `params`, `dtypes`, `random` and `sizes`."""
    location: Location
    file: File
    params: Grid | Rows
    dtypes: list[str]
    random: RandomSpec | None

    def count(self, dtypes: list[str] | None) -> int:
        params = self.params.params
        points = len(params) if isinstance(params, list) else prod(map(len, params.values()))
        return points * (self.random.count if self.random else len(dtypes or self.dtypes))

    def points(self) -> Iterator[Params]:
        params = self.params.params
        if isinstance(params, list):
            return iter(params)
        return (dict(zip(params, values, strict=True)) for values in product(*params.values()))


def read_entry(data: object, location: Location, file: File, problems: Problems) -> Entry | None:
    if not isinstance(data, dict):
        problems.add(location, "expected a case: a mapping with `name`, `op` and its operands")
        return None
    rest = dict(data)
    shared = {key: rest.pop(key) for key in Repeats.model_fields if key in rest}
    repeats, refused = salvage(Repeats, shared, location, problems)
    if (sized := (repeats.sizes or {}).get(file.size or "")) == "skip":
        return None
    if isinstance(sized, dict):
        return read_entry(data | sized | {"sizes": None}, location, file, problems)
    written = rest.pop("params", None)
    form: type[Grid | Rows] = Rows if isinstance(written, list) else Grid
    params = validate(form, {"params": written}, location, problems)
    if params is None or "random" in refused:
        return None
    return Entry(rest, location, file, params, repeats.dtypes or file.dtypes, repeats.random)


def expand(entry: Entry, dtypes: list[str] | None, problems: Problems) -> Iterator[Named]:
    """`dtypes`, if given, replace the entry's own."""
    for params in entry.points():
        spec = validate(CaseSpec, entry.data, entry.location, problems, params)
        op = spec.op if spec else entry.data.get("op")
        if not _has_right_keys(entry, op, problems) or spec is None:
            continue
        where = ", ".join(f"{name}={value}" for name, value in params.items())
        with problems.catching(entry.location, f" (at {where})" if where else ""):
            # Only `out` can say what a copy casts to, so the timed call then allocates that.
            makes_out = spec.op == "copy" and spec.out and not (spec.out.strides or spec.out.offset)
            if spec.allocate and spec.out is not None and not makes_out:
                raise Invalid("a call that allocates gets no `out`; remove one of the two", "out")
            if spec.allocate is None:
                allocate = entry.file.allocate and spec.out is None
                spec = spec.model_copy(update={"allocate": allocate})
            if entry.random:
                yield from _drawn(entry, entry.random, spec, params, dtypes)
            else:
                spec = spec.model_copy(update={"order": spec.order or entry.file.order})
                yield _written(entry, spec, params, dtypes)


def _has_right_keys(entry: Entry, op: object, problems: Problems) -> bool:
    """Whether the entry gives what its op needs, and nothing that belongs to other ops."""
    if not isinstance(op, str) or (op not in OPS and op != "region"):
        return False
    given = {key for key, value in entry.data.items() if value not in (None, "None")}
    takes, needs = arguments.parameters(op), arguments.required(op)
    drawn = families.drawn(op) if entry.random else ()
    missing = [key for key in needs if key not in given and key not in drawn]
    for key in missing:
        problems.add_missing_key(entry.location.at(key), f"is missing; {op} needs it")
    foreign = sorted(given & ALL_PARAMETERS - set(takes))
    for key in foreign:
        problems.add(entry.location.at(key), f"is not for {op}, which takes {', '.join(takes)}")
    doubled = [key for key in drawn if key in given]
    for key in doubled:
        problems.add(entry.location.at(key), "is drawn by `random`; remove one of the two")
    return not (missing or foreign or doubled)


def _written(entry: Entry, spec: CaseSpec, params: Params, dtypes: list[str] | None) -> Named:
    name, family = _filled(spec.name, params, "name"), fill_words(spec.name, params)
    label = spec.label and _filled(spec.label, params, "label")

    def case(dtype: str) -> Case:
        resolved = arguments.resolve(spec, dtype, entry.file.path.parent)
        shape = label or arguments.label(resolved)
        return Case(name, family, shape, spec.op, dtype, resolved, bool(spec.allocate), spec.calls)

    own = {dtype: case(dtype) for dtype in entry.dtypes}
    cases = []
    for dtype in dtypes or own:
        # A dtype from the command line that the op refuses, like a complex amax, is passed over.
        with Problems().catching(entry.location):
            cases.append(own.get(dtype) or case(dtype))
    return name, cases


def _drawn(
    entry: Entry, random: RandomSpec, spec: CaseSpec, params: Params, dtypes: list[str] | None
) -> Iterator[Named]:
    seed = entry.file.seed if random.seed is None else random.seed
    stem = _filled(spec.name, params, "name")
    for case in families.draw(spec, random, stem, seed, dtypes or entry.dtypes):
        yield case.name, [case]


def _filled(template: str, params: Params, key: str) -> str:
    try:
        return fill(template, params) if params else template
    except ValueError as error:
        raise Invalid(str(error), key) from None
