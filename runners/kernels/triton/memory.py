# mypy: ignore-errors
"""Device code that finds a tile's elements in memory, and loads and stores them.

A value is a tuple of parts: one for a real number, two for a complex one.
"""

import triton
import triton.language as tl


@triton.jit
def divide(numerator, divisor):
    product = (numerator // divisor.grain).to(tl.uint32).to(tl.uint64) * divisor.magic.to(tl.uint32)
    return (product >> divisor.shift.to(tl.uint64)).to(tl.int32)


@triton.jit
def along(vector, dimension: tl.constexpr, rank: tl.constexpr):
    """A vector, laid along one dimension of a tile."""
    for other in tl.static_range(rank):
        if other != dimension:
            vector = tl.expand_dims(vector, other)
    return vector


@triton.jit
def levels_of(points, dimension):
    """For points along a dimension, how many spans of each level they have passed."""
    passed = (points,)
    for i in tl.static_range(len(dimension.levels)):
        passed = passed + (divide(points, dimension.levels[i]),)  # noqa: RUF005
    return passed


@triton.jit
def follow(walk, levels, inside, wide: tl.constexpr):
    """A walk's offsets and mask. They keep size 1 in each dimension that it does not move along."""
    offsets = along(tl.zeros((1,), tl.int64 if wide else tl.int32), 0, len(levels))
    mask = offsets == 0
    for i in tl.static_range(len(walk.terms)):
        passed = levels[walk.terms[i].dimension][walk.terms[i].level]
        offsets += _distance(passed.to(offsets.dtype), walk.terms[i])
        mask &= inside[walk.terms[i].dimension]
    return offsets + walk.offset, mask


@triton.jit
def _distance(passed, term):
    if term.mirror:
        distance = passed % term.mirror - passed // term.mirror * term.mirror
    else:
        distance = passed * term.step
    return distance


@triton.jit
def within(window, levels, inside, wide: tl.constexpr):
    position = follow(window.position, levels, inside, wide)[0]
    # Only for these two comparisons does the compiler see that a vector's elements agree.
    return (position >= window.start) & (position < window.stop)


@triton.jit
def locate(pointers, operand, levels, inside, wide: tl.constexpr):
    """An operand's offsets, the mask of those safe to touch, and where its indices are in range."""
    offsets, mask = follow(operand.walk, levels, inside, wide)
    in_range = along(tl.full((1,), 1, tl.int1), 0, len(levels))
    exists = in_range
    for i in tl.static_range(len(operand.windows)):
        exists &= within(operand.windows[i], levels, inside, wide)
    mask &= exists
    for i in tl.static_range(len(operand.indices)):
        jump, present, valid = _look_up(pointers, operand.indices[i], exists, levels, inside, wide)
        offsets += jump
        mask &= present & valid
        in_range &= valid
    return offsets, mask, in_range


@triton.jit
def _look_up(pointers, index, exists, levels, inside, wide: tl.constexpr):
    offsets, mask = follow(index.walk, levels, inside, wide)
    offsets, mask = tl.broadcast(offsets, mask & exists)
    position = load(pointers[index.walk.slot], offsets, mask, index.walk.order, False)[0]
    position = position.to(tl.int64)
    if index.wrap:
        position = tl.where(position < 0, position + index.high, position)
    # Checked at full width, or 2^32 + 1 would pass for 1. As unsigned, a negative index is huge.
    valid = position.to(tl.uint64) < index.high.to(tl.uint64)
    position = position.to(offsets.dtype)
    jump = position * index.digits[0].step
    for i in tl.static_range(1, len(index.digits)):
        jump += position // index.digits[i].span * index.digits[i].step
    return jump, mask, valid


@triton.jit
def addresses(base, offsets, mask, is_complex: tl.constexpr):
    """Pointers and their mask. Complex parts lie along a new last dimension, so that one
    instruction moves both, and writes to a duplicate index cannot mix two candidates."""
    offsets, mask = tl.broadcast(offsets, mask)
    if is_complex:
        part = along(tl.arange(0, 2), len(offsets.shape), len(offsets.shape) + 1)
        offsets, mask = tl.expand_dims(offsets * 2, -1) + part, tl.expand_dims(mask, -1)
    return base + offsets, mask


@triton.jit
def packed(value):
    """A value as `addresses` lays it out."""
    return tl.join(value[0], value[1]) if len(value) == 2 else value[0]


@triton.jit
def load(base, offsets, mask, order, is_complex: tl.constexpr):
    """Loads with the tile's dimensions swapped into `order`, which decides how threads lie."""
    offsets, mask = tl.permute(offsets, order), tl.permute(mask, order)
    pointers, mask = addresses(base, offsets, mask, is_complex)
    loaded = tl.load(pointers, mask, other=0)
    if is_complex:
        real, imaginary = tl.split(loaded)
        value = (tl.permute(real, order), tl.permute(imaginary, order))
    else:
        value = (tl.permute(loaded, order),)
    return value


@triton.constexpr_function
def _in_runs(shape, place, run):
    return [*shape[:place], shape[place] // run, run, *shape[place + 1 :]]


@triton.jit
def turned(part, place: tl.constexpr, run: tl.constexpr):
    """Reverses each run of points along a dimension. It is free: a thread holds a whole run."""
    return tl.reshape(
        tl.flip(tl.reshape(part, _in_runs(part.shape, place, run)), place + 1), part.shape
    )


@triton.constexpr_function
def word_type(width):
    return {8: tl.uint8, 16: tl.uint16, 32: tl.uint32, 64: tl.uint64}[width]


@triton.jit
def from_bits(bits, element: tl.constexpr, rank: tl.constexpr):
    """One part of a constant, as a tile of one point."""
    word = along(tl.zeros((1,), tl.int64), 0, rank) + bits
    return word.to(word_type(element.primitive_bitwidth)).to(element, bitcast=True)


@triton.jit
def prefetch(base, offsets, mask, is_complex: tl.constexpr):
    """Asks L2 for these elements, without waiting for them."""
    offsets, mask = tl.broadcast(offsets * 2 if is_complex else offsets, mask)
    tl.inline_asm_elementwise(
        "{ .reg .pred p; setp.ne.b32 p, $2, 0; @p prefetch.global.L2 [$1]; mov.b32 $0, 0; }",
        "=r,l,r",
        [(base + offsets).to(tl.int64), mask.to(tl.int32)],
        dtype=tl.int32,
        is_pure=False,
        pack=1,
    )


@triton.jit
def store(base, offsets, mask, value):
    pointers, mask = addresses(base, offsets, mask, len(value) == 2)
    tl.store(pointers, packed(value), mask)
