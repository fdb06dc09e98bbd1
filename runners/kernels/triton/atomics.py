# mypy: ignore-errors
"""Device code that combines values into targets which other threads may be updating too."""

import triton
import triton.language as tl

from runners.kernels.triton.arithmetic import combined, replaces, widen
from runners.kernels.triton.memory import addresses, packed, word_type

# A signalling NaN, which no arithmetic produces: in a real part, it marks an element as locked.
_LOCKED = tl.constexpr(0x7FF4_C0DE_5EA1_ED01)
# The hardware's f32 addition flushes subnormal numbers. Addends from this size up leave none, and
# lose nothing by one that is flushed.
_SAFE_ADDEND = tl.constexpr(2.0**-102)


@triton.jit
def combine_shared(base, offsets, mask, value, combine: tl.constexpr, gradual: tl.constexpr):
    """`gradual` keeps subnormal f32 sums, which the hardware's addition would flush."""
    width: tl.constexpr = base.dtype.element_ty.primitive_bitwidth * len(value)
    if combine == "add":
        _add(base, offsets, mask, value, gradual)
    elif (combine == "max" or combine == "min") and width > 16:
        _extreme(base + offsets, mask, value[0], combine)
    elif width <= 64:
        _compare_and_swap(base, offsets, mask, value, combine, width)
    else:
        _under_lock(base + 2 * offsets, mask, value, combine)


@triton.jit
def add_histogram(
    base, first, index, offsets, mask, value, bins: tl.constexpr, gradual: tl.constexpr
):
    """Adds a tile of one row to the targets `first + bin * step`, with one atomic for each."""
    positions = tl.arange(0, bins)[:, None].to(first.dtype)
    targets = first + positions * index.digits[0].step
    hit = (offsets == targets) & mask
    sums = [_sums(hit, widen(part)) for part in value]
    some = _adds_something(sums[0]) | _adds_something(sums[len(sums) - 1])
    _add(base, targets, some & (positions < index.high), sums, gradual)


@triton.jit
def _sums(hit, part):
    # Of the two zeros, only -0.0 changes nothing that it is added to.
    return tl.sum(tl.where(hit, part, tl.zeros(part.shape, part.dtype) * -1), 1, keep_dims=True)


@triton.jit
def _adds_something(part):
    word: tl.constexpr = word_type(part.dtype.primitive_bitwidth)
    nothing = tl.zeros(part.shape, part.dtype) * -1
    return part.to(word, bitcast=True) != nothing.to(word, bitcast=True)


@triton.jit
def _add(base, offsets, mask, value, gradual: tl.constexpr):
    if gradual:
        part = widen(value[0])
        small = mask & (tl.abs(part) < _SAFE_ADDEND)
        if any_of(small):
            tl.atomic_add(base + offsets, part, mask & ~small, sem="relaxed")
            seen = tl.load(base + offsets, small, other=0)
            small &= (seen + part).to(tl.int32, bitcast=True) != seen.to(tl.int32, bitcast=True)
            _compare_and_swap(base, offsets, small, (part,), "add", 32)
        else:
            # Apart, because a mask that varies inside a vector forbids vectors.
            tl.atomic_add(base + offsets, part, mask, sem="relaxed")
    else:
        pointers, mask = addresses(base, offsets, mask, len(value) == 2)
        tl.atomic_add(pointers, packed(value).to(base.dtype.element_ty), mask, sem="relaxed")


@triton.jit
def _extreme(pointers, mask, new, combine: tl.constexpr):
    # A stale value is only ever worse than the current one, so losing to it settles the matter.
    # That spares most atomics, and keeps a NaN of either sign that is already there.
    mask &= replaces(tl.load(pointers, mask, other=0), new, combine)
    if new.dtype.is_floating():
        # The atomics order floats by their bits, so a NaN gets the sign that wins.
        bits: tl.constexpr = tl.int32 if new.dtype == tl.float32 else tl.int64
        ones: tl.constexpr = (1 << new.dtype.primitive_bitwidth - 1) - 1 if combine == "max" else -1
        new = tl.where(new != new, tl.full((), ones, bits).to(new.dtype, bitcast=True), new)
    if combine == "max":
        tl.atomic_max(pointers, new, mask, sem="relaxed")
    else:
        tl.atomic_min(pointers, new, mask, sem="relaxed")


@triton.jit
def _to_word(value, element: tl.constexpr):
    word = value[0].to(element).to(word_type(element.primitive_bitwidth), bitcast=True)
    if len(value) == 2:
        word = word.to(tl.uint64) | value[1].to(tl.uint32, bitcast=True).to(tl.uint64) << 32
    return word


@triton.jit
def _from_word(word, element: tl.constexpr):
    if word.dtype.primitive_bitwidth > element.primitive_bitwidth:
        halves = (word.to(tl.uint32), (word >> 32).to(tl.uint32))
    else:
        halves = (word,)
    return [half.to(element, bitcast=True) for half in halves]


@triton.jit
def any_of(mask):
    return tl.max(mask.to(tl.int32)) > 0


@triton.jit
def _compare_and_swap(base, offsets, pending, value, combine: tl.constexpr, width: tl.constexpr):
    element: tl.constexpr = base.dtype.element_ty
    words = base.to(tl.pointer_type(word_type(width)))
    # The swap takes no mask. Idle lanes offer a word in exchange for itself, which changes nothing.
    words += tl.where(pending, offsets, 0)
    seen = tl.load(words)
    while any_of(pending):
        wanted = _to_word(combined(_from_word(seen, element), value, combine), element)
        found = tl.atomic_cas(words, seen, tl.where(pending, wanted, seen), sem="relaxed")
        pending &= (found != seen) & (wanted != seen)
        seen = found


@triton.jit
def _under_lock(pointers, pending, value, combine: tl.constexpr):
    """No atomic spans a c128. Each round frees the locks that it took, so none can deadlock."""
    words = pointers.to(tl.pointer_type(tl.int64))
    locked = tl.full(words.shape, _LOCKED, tl.int64)
    while any_of(pending):
        real = tl.atomic_xchg(words, locked, pending)
        held = pending & (real != locked)
        imaginary = tl.atomic_xchg(words + 1, locked, held)
        old = (real.to(tl.float64, bitcast=True), imaginary.to(tl.float64, bitcast=True))
        new = combined(old, value, combine)
        tl.atomic_xchg(words + 1, new[1].to(tl.int64, bitcast=True), held)
        # The two parts may be written by different threads, and the real one frees the lock.
        tl.debug_barrier()
        tl.atomic_xchg(words, new[0].to(tl.int64, bitcast=True), held)
        pending &= ~held
