"""Fuses each pass into those that read its result, wherever that is safe and saves traffic."""

from collections.abc import Callable, Collection, Hashable
from math import prod

from runners.kernels.regions.chain import Chain
from runners.kernels.regions.composition import (
    Typed,
    gives_one_value_a_row,
    in_pairs,
    is_same_read,
    reads_all,
    substitute,
)
from runners.ops.expression import LEAVES, REDUCTIONS, TRANSCENDENTAL
from runners.ops.layout import DTYPES, Shape
from runners.ops.program import Access, Lookup, Pass
from runners.ops.promotion import REAL_OF

MOST_NODES, MOST_FACTORS = 64, 12
"""Beyond these a pass's values no longer fit in a CPU's L1 cache, or a GPU's registers."""
MOST_RECOMPUTED = 3
"""Arithmetic primitives that are done again rather than stored: about the cost of a load."""
MANY_ROWS, SHORT_ROW = 64, 1 << 14
"""A row that is reduced and then rewritten stays with one thread. So there must be rows enough to
go round, or so little work in one that this does not matter."""

_MOVING = (*LEAVES, "cast", "neg", "conj", "where")

Reads = list[tuple[Pass, Access]]
Rule = Callable[[Chain, Pass, Reads], bool]


def fuse(chain: Chain, lasting: Collection[Hashable]) -> None:
    """Shortens `chain`. The `lasting` memories are those that outlive it."""
    # A pass that has taken in a reduction can join few others, so that comes last.
    rules = (_is_computed_once, _is_cheaper_than_storing, _spreads_over_its_rows)
    while any(_sweep(chain, lasting, rule) for rule in rules):
        pass


def _sweep(chain: Chain, lasting: Collection[Hashable], pays: Rule) -> bool:
    passes, before, at = chain.passes, len(chain.passes), 0
    while at < len(passes):
        if (readers := _fused_readers(chain, at, lasting, pays)) is not None:
            for position, reader in readers.items():
                passes[position] = reader
            del passes[at]
        else:
            at += 1
    return len(passes) < before


def _fused_readers(
    chain: Chain, at: int, lasting: Collection[Hashable], pays: Rule
) -> dict[int, Pass] | None:
    """By position, what the readers of the pass `at` become if it goes."""
    producer = chain.passes[at]
    if producer.combine != "set" or producer.target.lookups:
        return None
    if (readers := _readers(chain, at, lasting)) is None:
        return None
    reads: Reads = []
    for reader in readers.values():
        own = chain.reads(reader, chain.memory(producer.target))
        if len(own) != sum(factor in own and not factor.lookups for factor in reader.factors):
            return None
        factors = [factor for factor in reader.factors if factor in own]
        reads += [(reader, read) for read in _distinct(factors)]
    if not reads:
        # Unused work goes, unless it could still report a bad index.
        return None if producer.lookups else {}
    if not pays(chain, producer, reads):
        return None
    fused = {}
    for position, reader in readers.items():
        if (step := _composed(chain, producer, reader)) is None or not _is_sound(chain, step):
            return None
        fused[position] = step
    return fused


def _readers(chain: Chain, at: int, lasting: Collection[Hashable]) -> dict[int, Pass] | None:
    """All that need what a pass wrote. None if it must be stored, or its operands change first."""
    producer, readers = chain.passes[at], {}
    value, sources = chain.memory(producer.target), set(map(chain.memory, producer.reads))
    is_stale = False
    for position, step in enumerate(chain.passes[at + 1 :], at + 1):
        written = chain.memory(step.target)
        if chain.reads(step, value):
            if is_stale:
                return None
            readers[position] = step
        if written == value:
            # As in `value *= w`, which replaces all that it reads.
            replaces = step.combine == "set" and step.target.slot == producer.target.slot
            whole = (
                replaces
                and not step.target.lookups
                and reads_all(producer, step.shape, step.target)
            )
            return readers if whole else None
        is_stale |= written in sources
    return None if value in lasting else readers


def _distinct(reads: list[Access]) -> list[Access]:
    return [r for at, r in enumerate(reads) if not any(is_same_read(r, s) for s in reads[:at])]


def _composed(chain: Chain, producer: Pass, reader: Pass) -> Pass | None:
    def as_complex(access: Access) -> int:
        dtype = next(pair for pair, part in REAL_OF.items() if part == chain.dtype(access))
        return chain.slot(chain.memory(access), dtype)

    value = chain.memory(producer.target)
    written, seen = chain.dtype(producer.target), chain.dtype(chain.reads(reader, value)[0])
    source: Pass | None = (
        in_pairs(producer, as_complex) if REAL_OF.get(seen) == written else producer
    )
    step: Pass | None = in_pairs(reader, as_complex) if REAL_OF.get(written) == seen else reader
    if source is None or step is None:
        return None
    # A slot of its own tells the value from what the producer read of that memory, if anything.
    made = Typed(source, chain.dtype(source.target))
    pending = chain.slot(object(), made.dtype)
    if any(part.slot != source.target.slot for part in chain.reads(step, value)):
        return None
    factors = (f._replace(slot=pending) if chain.memory(f) == value else f for f in step.factors)
    step = step._replace(factors=tuple(factors))
    while step and (read := next((f for f in step.factors if f.slot == pending), None)):
        step = substitute(made, Typed(step, chain.dtype(step.target)), read)
    return step


def _is_sound(chain: Chain, step: Pass) -> bool:
    """Whether kernels can hold it, and it reads an element of its target only to replace that."""
    fits = len(step.expression) <= MOST_NODES and len(step.factors) <= MOST_FACTORS
    return fits and chain.only_replaces(step, chain.memory(step.target))


def _is_computed_once(chain: Chain, producer: Pass, reads: Reads) -> bool:
    """Whether no point is computed twice, but for a broadcast that costs nothing."""
    size = _elements(producer, producer.target) * DTYPES[chain.dtype(producer.target)].size
    taken = sum(_elements(step, read) * DTYPES[chain.dtype(read)].size for step, read in reads)
    return taken <= size and all(_broadcasts_freely(producer, *read) for read in reads)


def _is_cheaper_than_storing(chain: Chain, producer: Pass, reads: Reads) -> bool:
    ops = [node.op for node in producer.expression if node.op not in _MOVING]
    if len(ops) > MOST_RECOMPUTED or any(op in TRANSCENDENTAL + REDUCTIONS for op in ops):
        return False
    if not all(_broadcasts_freely(producer, *read) for read in reads):
        return False
    size, elements = DTYPES[chain.dtype(producer.target)].size, prod(producer.shape)
    operands = sum(_elements(producer, p) * DTYPES[chain.dtype(p)].size for p in producer.reads)
    # Every reader's share of the operands, against the operands once, the store and the loads.
    taken = sum(_elements(*read) for read in reads)
    return taken // elements * operands < operands + (elements + taken) * size


def _spreads_over_its_rows(chain: Chain, producer: Pass, reads: Reads) -> bool:
    """Whether a row can be reduced and then used again while it is in the nearest cache."""
    if not gives_one_value_a_row(producer) or len(reads) > 1:
        return False
    ((reader, read),) = reads
    broadcast = [int(not stride) for stride in read.strides]
    if any(list(axes) != sorted(axes) for axes in (producer.reduced, broadcast)):
        return False
    rows = _elements(producer, producer.target)
    return rows >= MANY_ROWS or prod(reader.shape) <= rows * SHORT_ROW


def _broadcasts_freely(producer: Pass, reader: Pass, read: Access) -> bool:
    """Whether `read` is no broadcast, or one of a value that is as quick to make as to load."""
    if prod(_extents(reader, read)) == _elements(reader, read):
        return True
    is_product = not producer.expression and len(producer.factors) > 1
    if is_product or any(node.op not in _MOVING for node in producer.expression):
        return False
    # An index for each element rules out vector loads.
    scattered = any(_moves_innermost(producer, lookup) for lookup in producer.lookups)
    return not (scattered and _moves_innermost(reader, read))


def _moves_innermost(step: Pass, part: Access | Lookup) -> bool:
    return any(own and its == 1 for own, its in zip(part.strides, step.target.strides, strict=True))


def _extents(step: Pass, part: Access | Lookup) -> Shape:
    windows = part.windows if isinstance(part, Access) else ()
    lengths = {window.axis: window.stop - window.start for window in windows}
    return tuple(lengths.get(axis, extent) for axis, extent in enumerate(step.shape))


def _elements(step: Pass, part: Access | Lookup) -> int:
    """How many loads or stores differ, taking each index to name another element."""
    lookups = part.lookups if isinstance(part, Access) else ()
    moves = zip(part.strides, *(lookup.strides for lookup in lookups), strict=True)
    return prod(n for n, strides in zip(_extents(step, part), moves, strict=True) if any(strides))
