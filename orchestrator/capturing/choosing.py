"""Merges like calls, ranks them by time, and cuts the tail."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from math import floor, log

from runners.capture.findings import Group, Spelling

SHARE = 0.95
"""Of the calls that can be cases. With 1 to 3% that cannot be one, the cases then still cover
over 90% of a transformer's or a graph model's."""

FEWEST = 12
"""So many cases fit on a screen, and nothing is gained by cutting them."""

MOST_VARIANTS, SIZE_RATIO = 6, 1.5
"""A vision model repeats a call at four or five scales, twice or more apart. More variants
come from a size that follows the data, as an expert's tokens or a growing cache do."""

_CHOICES = ("dim", "reduce", "mode", "accumulate", "include_self")
"""Arguments that choose what an op does, so that calls which differ in one are never merged."""

TAIL = f"the tail, cut at {SHARE:.0%} of the time and of the bytes"


def choose(groups: list[Group]) -> tuple[list[Group], list[Group]]:
    """The cases, slowest first; and the groups that are left out, each with its reason."""
    spelled = [group for group in groups if isinstance(group.outcome, Spelling)]
    left_out = [group for group in groups if isinstance(group.outcome, str)]
    same = [_merged(members) for members in _grouped(spelled, _work)]
    merged = [group for kin in _grouped(same, _kind) for group in _by_size(kin)]
    merged.sort(key=lambda group: -group.time)
    # One timing of a first run is rough: a few stalled calls must not push the rest into the tail.
    kept = {*range(FEWEST), *_head([group.time for group in merged])}
    kept |= set(_head([group.estimate for group in merged]))
    left_out += [replace(group, outcome=TAIL) for at, group in enumerate(merged) if at not in kept]
    return [group for at, group in enumerate(merged) if at in kept], left_out


def _head(weights: list[float]) -> Iterator[int]:
    """The positions of the largest weights, until they make up `SHARE` of all."""
    wanted = SHARE * sum(weights)
    for at in sorted(range(len(weights)), key=lambda at: -weights[at]):
        if wanted > 0:
            yield at
        wanted -= weights[at]


def _grouped(groups: Iterable[Group], key: Callable[[Group], Hashable]) -> list[list[Group]]:
    found = defaultdict(list)
    for group in groups:
        found[key(group)].append(group)
    return list(found.values())


def _work(group: Group) -> Hashable:
    """Equal for two operators that come to the same case, such as `zeros` and `new_zeros`."""
    return repr(group.outcome)


def _kind(group: Group) -> Hashable:
    """Equal for calls that differ only in sizes and numbers."""
    assert isinstance(group.outcome, Spelling)
    forms = [
        (layout.dtype, *sorted(range(len(layout.shape)), key=lambda axis: -layout.strides[axis]))
        for layout in (view.layout for view in group.outcome.views)
    ]
    choices = repr([group.outcome.arguments.get(key) for key in _CHOICES])
    return group.makers.most_common(1)[0][0], group.operator, group.outcome.op, choices, *forms


def _by_size(kin: list[Group]) -> list[Group]:
    if len(kin) <= MOST_VARIANTS:
        return kin
    bands = _grouped(kin, lambda group: floor(log(max(group.nbytes, 1), SIZE_RATIO)))
    return [replace(_merged(members), variants=len(members)) for members in bands]


def _merged(members: list[Group]) -> Group:
    """All their calls, as the member that is nearest to their mean size."""
    makers = sum((member.makers for member in members), Counter[str]())
    mean = sum(member.nbytes * member.calls for member in members) / makers.total()
    typical = min(members, key=lambda member: abs(member.nbytes - mean))
    return replace(typical, makers=makers, time=sum(member.time for member in members))
