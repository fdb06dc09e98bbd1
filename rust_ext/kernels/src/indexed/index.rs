//! Reads index tensors, and turns their values into offsets or refuses them.

use std::ops::Range;
use std::sync::OnceLock;

use smallvec::SmallVec;

use crate::axes::{Axis, Places, Runs, arranged, coordinates, points};
use crate::pass::Origin;
use crate::scratch::with_scratch;
use crate::simd::{Isa, Job};
use crate::{DType, IndexError, Level, Lookup, Slots, threads};

/// The most bits to clear for each index, so as to learn that they all differ: one cache line.
const BITS_PER_INDEX: usize = 512;

#[derive(Clone)]
pub struct Index {
    pub origin: Origin,
    /// The operand that it moves.
    pub operand: usize,
    /// Which of an axis's strides is its own.
    pub column: usize,
    pub wide: bool,
    pub bounds: Bounds,
    /// The extent and stride in bytes of each indexed axis, fastest first.
    pub digits: SmallVec<[(usize, isize); 2]>,
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub extent: usize,
    wrap: bool,
}

impl Bounds {
    /// The position that `value` names. It is at least `extent` if `value` is out of range.
    #[inline(always)]
    pub fn position(self, value: i64) -> usize {
        let from_end = if self.wrap { self.extent as i64 } else { 0 };
        value.wrapping_add((value >> 63) & from_end) as usize
    }

    #[cold]
    pub fn checked(self, index: i64) -> Result<usize, IndexError> {
        Some(self.position(index))
            .filter(|&p| p < self.extent)
            .ok_or(IndexError { index, extent: self.extent })
    }
}

impl Index {
    pub fn new(lookup: &Lookup, operand: usize, column: usize, size: usize) -> Self {
        Self {
            origin: Origin::new(lookup.slot, lookup.offset, lookup.dtype),
            operand,
            column,
            wide: lookup.dtype == DType::I64,
            bounds: Bounds {
                extent: lookup.digits.iter().map(|digit| digit.0).product(),
                wrap: lookup.wrap,
            },
            digits: lookup
                .digits
                .iter()
                .rev()
                .map(|&(n, stride)| (n, stride * size as isize))
                .collect(),
        }
    }

    pub fn size(&self) -> usize {
        if self.wide { 8 } else { 4 }
    }

    /// Whether an offset is a position times [`Self::step`].
    pub fn is_linear(&self) -> bool {
        self.digits.len() == 1
    }

    pub fn step(&self) -> usize {
        self.digits.iter().map(|digit| digit.1.unsigned_abs()).min().unwrap_or(0)
    }

    /// The extent and stride of the positions that it may name.
    pub fn reach(&self) -> (usize, isize) {
        (self.bounds.extent, self.step() as isize)
    }

    /// The part of its operand that one row can reach.
    pub fn table(&self, row: &Axis, size: usize) -> Runs {
        Runs::along([(row.extent, row.strides[self.operand]), self.reach()].into_iter(), size)
    }

    pub fn stride(&self) -> isize {
        self.digits[0].1
    }
}

/// An index, and where a batch's rows have their elements of it.
pub struct Table {
    pub index: Index,
    places: Places,
}

impl Table {
    pub fn new(index: Index, batch: &[Axis]) -> Self {
        Self { places: Places::of(batch, index.column), index }
    }

    /// Adds to each of a batch's `offsets` what its index names.
    ///
    /// # Safety
    /// `base` is the batch's first index.
    #[inline(always)]
    pub unsafe fn resolve(&self, base: *const u8, offsets: &mut [isize]) -> Result<(), IndexError> {
        // SAFETY: the caller's promise.
        unsafe { self.index.resolve(base, &self.places, 0, offsets) }
    }

    /// As [`Self::resolve`], for only some `rows` of the batch.
    #[inline(always)]
    pub(super) unsafe fn resolve_rows(
        &self,
        base: *const u8,
        rows: impl Iterator<Item = usize>,
        offsets: &mut [isize],
    ) -> Result<(), IndexError> {
        let places = rows.map(|row| self.places.at(row));
        // SAFETY: the caller's promise.
        unsafe {
            match self.index.wide {
                true => self.index.resolve_each::<i64>(base, places, offsets),
                false => self.index.resolve_each::<i32>(base, places, offsets),
            }
        }
    }
}

impl Index {
    /// Adds to each of `offsets` what an index names: those at `places`, from the `first` on.
    ///
    /// # Safety
    /// Those places from `base` hold indices.
    #[inline(always)]
    pub unsafe fn resolve(
        &self,
        base: *const u8,
        places: &Places,
        first: usize,
        offsets: &mut [isize],
    ) -> Result<(), IndexError> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.wide {
                true => self.resolve_as::<i64>(base, places, first, offsets),
                false => self.resolve_as::<i32>(base, places, first, offsets),
            }
        }
    }

    #[inline(always)]
    unsafe fn resolve_as<I: Copy + Into<i64>>(
        &self,
        base: *const u8,
        places: &Places,
        first: usize,
        offsets: &mut [isize],
    ) -> Result<(), IndexError> {
        let bounds = self.bounds;
        if places.step() == Some(size_of::<I>() as isize) && self.is_linear() {
            // SAFETY: the table says that these are the indices.
            let values = unsafe {
                std::slice::from_raw_parts(base.cast::<I>().wrapping_add(first), offsets.len())
            };
            let (stride, mut furthest) = (self.stride(), 0);
            for (offset, &value) in offsets.iter_mut().zip(values) {
                let position = bounds.position(value.into());
                furthest = position.max(furthest);
                *offset = offset.wrapping_add((position as isize).wrapping_mul(stride));
            }
            if furthest >= bounds.extent {
                let found = values.iter().find_map(|&value| bounds.checked(value.into()).err());
                // Not found only if another thread has just changed the index.
                return Err(
                    found.unwrap_or(IndexError { index: furthest as i64, extent: bounds.extent })
                );
            }
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.resolve_each::<I>(base, (first..).map(|row| places.at(row)), offsets) }
    }

    #[inline(always)]
    unsafe fn resolve_each<I: Copy + Into<i64>>(
        &self,
        base: *const u8,
        places: impl Iterator<Item = isize>,
        offsets: &mut [isize],
    ) -> Result<(), IndexError> {
        let (slowest, faster) = self.digits.split_last().expect("a lookup has a digit");
        let bounds = self.bounds;
        for (offset, place) in offsets.iter_mut().zip(places) {
            // SAFETY: the caller's promise.
            let value = unsafe { *base.wrapping_offset(place).cast::<I>() }.into();
            let mut position = bounds.position(value);
            if position >= bounds.extent {
                return Err(IndexError { index: value, extent: bounds.extent });
            }
            for &(extent, stride) in faster {
                *offset += (position % extent) as isize * stride;
                position /= extent;
            }
            *offset += position as isize * slowest.1;
        }
        Ok(())
    }
}

/// One pass over every distinct element of an index tensor.
pub struct Check {
    index: Index,
    inner: Axis,
    outer: Vec<Axis>,
}

impl Check {
    pub fn new(index: &Index, axes: &[Axis]) -> Self {
        let own = axes.iter().map(|axis| Axis::new(axis.extent, [axis.strides[index.column]]));
        let mut outer =
            arranged(own.filter(|axis| axis.strides[0] != 0).collect(), |axis| axis.strides[0]);
        let inner = if outer.is_empty() { Axis::new(1, [0]) } else { outer.remove(0) };
        Self { index: index.clone(), inner, outer }
    }

    /// Whether [`Self::all_differ`] is cheap, and shows that none of `updates` meet.
    pub fn may_tell(&self, updates: usize) -> bool {
        let extent = self.index.bounds.extent;
        (self.index.operand, self.inner.extent, self.outer.len()) == (0, updates, 0)
            && (updates..=updates.saturating_mul(BITS_PER_INDEX)).contains(&extent)
    }

    /// Whether the indices are in range and name different positions. It stops at the first repeat,
    /// which random ones reach within about the root of their range.
    ///
    /// # Safety
    /// The index tensor is valid.
    pub unsafe fn all_differ(&self, slots: Slots) -> bool {
        let (Index { origin, bounds, wide, .. }, stride) = (&self.index, self.inner.strides[0]);
        let (start, words) = (origin.at(slots, 0), bounds.extent.div_ceil(64));
        // SAFETY: the caller's promise; scratch memory is initialised and aligned.
        with_scratch(words * size_of::<u64>(), |memory| unsafe {
            let seen = std::slice::from_raw_parts_mut(memory.cast::<u64>(), words);
            seen.fill(0);
            (0..self.inner.extent as isize).all(|k| {
                let at = start.offset(k * stride);
                let position =
                    bounds.position(if *wide { *at.cast() } else { (*at.cast::<i32>()).into() });
                position < bounds.extent && {
                    let (word, bit) = (&mut seen[position / 64], 1 << (position % 64));
                    std::mem::replace(word, *word | bit) & bit == 0
                }
            })
        })
    }

    /// # Safety
    /// The index tensor is valid.
    pub unsafe fn run(&self, level: Level, slots: Slots) -> Result<(), IndexError> {
        let count = self.inner.extent * points(&self.outer);
        if threads::is_serial(count * self.index.size()) {
            // SAFETY: the caller's promise.
            return unsafe { level.run(Scan { check: self, slots, range: 0..count }) };
        }
        first_error(|report| {
            threads::for_ranges(count, count * self.index.size(), |range| {
                // SAFETY: the caller's promise.
                report(unsafe { level.run(Scan { check: self, slots, range }) });
            });
        })
    }
}

/// Runs `body`, whose threads report their outcomes, and returns the first error among them.
pub fn first_error(
    body: impl FnOnce(&(dyn Fn(Result<(), IndexError>) + Sync)),
) -> Result<(), IndexError> {
    let error = OnceLock::new();
    body(&|outcome| _ = outcome.map_err(|found| error.set(found)));
    error.into_inner().map_or(Ok(()), Err)
}

struct Scan<'a> {
    check: &'a Check,
    slots: Slots<'a>,
    range: Range<usize>,
}

impl Job for Scan<'_> {
    type Output = Result<(), IndexError>;

    #[inline(always)]
    unsafe fn run<S: Isa>(mut self) -> Self::Output {
        let Check { index, inner, outer } = self.check;
        while !self.range.is_empty() {
            let (line, first) = (self.range.start / inner.extent, self.range.start % inner.extent);
            let count = self.range.len().min(inner.extent - first);
            let offset: isize =
                coordinates(outer, line).map(|(axis, at)| axis.strides[0] * at as isize).sum();
            let start = index.origin.at(self.slots, offset + first as isize * inner.strides[0]);
            // SAFETY: these are elements of the index tensor.
            unsafe {
                match index.wide {
                    true => scan::<i64>(start, inner.strides[0], count, index.bounds)?,
                    false => scan::<i32>(start, inner.strides[0], count, index.bounds)?,
                }
            }
            self.range.start += count;
        }
        Ok(())
    }
}

#[inline(always)]
unsafe fn scan<I: Copy + Into<i64>>(
    start: *const u8,
    stride: isize,
    count: usize,
    bounds: Bounds,
) -> Result<(), IndexError> {
    let values = |stride| {
        // SAFETY: the caller passes `count` indices.
        (0..count as isize).map(move |k| unsafe { *start.offset(k * stride).cast::<I>() }.into())
    };
    if stride == size_of::<I>() as isize {
        let mut furthest = 0;
        for value in values(size_of::<I>() as isize) {
            furthest = bounds.position(value).max(furthest);
        }
        if furthest < bounds.extent {
            return Ok(());
        }
    }
    match values(stride).find(|&value| bounds.position(value) >= bounds.extent) {
        Some(index) => Err(IndexError { index, extent: bounds.extent }),
        None => Ok(()),
    }
}
