//! The vector kernel: one formula over rows that are contiguous in the target.

use std::marker::PhantomData;
use std::ops::Range;

use crate::Combine;
use crate::axes::LINE;
use crate::element::{Arith, Element};
use crate::formula::{Formula, Spec, specialised};
use crate::prefetch::{Prefetcher, prefetch};
use crate::simd::{Isa, Job};

/// Work between two reports to the prefetcher: short enough that its requests do not fill the
/// queue of misses in one burst.
const STEP: usize = 8 * LINE;
/// How many rows ahead to fetch the lines that a streamed row only partly covers.
const EDGE_LEAD: usize = 8;

/// How many rows ahead to fetch rows of at most a line: about the misses that a core keeps open.
pub const NARROW_LEAD: usize = 48;

/// Rows of the target and of two factors. The second factor is ignored unless it is a product.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub bases: [*mut u8; 3],
    /// Each operand's offset for each row, in tables of one length.
    pub offsets: [&'a [isize]; 3],
}

impl Rows<'_> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.offsets[0].len()
    }

    /// # Safety
    /// `row` is below `len()`.
    #[inline(always)]
    pub unsafe fn at(&self, row: usize) -> [*mut u8; 3] {
        // SAFETY: the caller's promise, and the tables have one length.
        [0, 1, 2]
            .map(|k| self.bases[k].wrapping_offset(unsafe { *self.offsets[k].get_unchecked(row) }))
    }

    /// Passes `request` the start of `row` in each wanted operand, if there is such a row.
    #[inline(always)]
    pub fn fetch(&self, row: usize, wanted: [bool; 3], request: impl Fn(*mut u8)) {
        if row < self.len() {
            // SAFETY: the row exists.
            let starts = unsafe { self.at(row) };
            (0..3).filter(|&k| wanted[k]).for_each(|k| request(starts[k]));
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RowShape {
    pub bytes: usize,
    /// Whether a factor is one element for the whole row, rather than contiguous.
    pub splat: [bool; 2],
    /// Whether to store past the cache. The caller then owes a [`crate::simd::fence`].
    pub stream: bool,
}

/// # Safety
/// Every row is valid for `shape`.
pub unsafe fn run(spec: Spec, rows: Rows, shape: RowShape, ahead: &mut Prefetcher) {
    // SAFETY: the caller's promise.
    unsafe {
        specialised!(spec, T, F => {
            spec.level.run(RowsJob { rows, shape, ahead, types: PhantomData::<(T, F)> })
        })
    }
}

/// As [`run`], for rows of at most one line, which fetch the `wanted` operands themselves.
pub unsafe fn run_narrow(spec: Spec, rows: Rows, shape: RowShape, wanted: [bool; 3]) {
    // SAFETY: the caller's promise.
    unsafe {
        specialised!(spec, T, F => {
            spec.level.run(NarrowJob { rows, shape, wanted, types: PhantomData::<(T, F)> })
        })
    }
}

struct NarrowJob<'a, T, F> {
    rows: Rows<'a>,
    shape: RowShape,
    wanted: [bool; 3],
    types: PhantomData<(T, F)>,
}

impl<T: Element, F: Formula> Job for NarrowJob<'_, T, F> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Isa>(self) {
        assert!(F::COMBINE != Combine::Divide, "counts are not elements");
        let Self { rows, shape, wanted, .. } = self;
        let streams = F::COMBINE == Combine::Set && shape.stream && shape.bytes == LINE;
        // SAFETY: lines are plain bytes, and the rest is the caller's promise.
        unsafe {
            let mut splats: [S::Line; 2] = std::mem::zeroed();
            for index in 0..rows.len() {
                rows.fetch(index + NARROW_LEAD, wanted, |start| {
                    prefetch(start);
                    prefetch(start.wrapping_add(shape.bytes - 1));
                });
                let row = Row::<S, T, F>::new(rows.at(index), shape.splat, &raw mut splats);
                let value = row.value(0, Some(0..shape.bytes));
                if streams && row.target.addr() % LINE == 0 {
                    S::stream(row.target, value);
                } else {
                    S::store_part(row.target, value, 0..shape.bytes);
                }
            }
        }
    }
}

struct RowsJob<'a, 'b, T, F> {
    rows: Rows<'a>,
    shape: RowShape,
    ahead: &'a mut Prefetcher<'b>,
    types: PhantomData<(T, F)>,
}

impl<T: Element, F: Formula> Job for RowsJob<'_, '_, T, F> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Isa>(self) {
        assert!(F::COMBINE != Combine::Divide, "counts are not elements");
        let Self { rows, shape, ahead, .. } = self;
        // SAFETY: lines are plain bytes, and the rest is the caller's promise.
        unsafe {
            let mut splats: [S::Line; 2] = std::mem::zeroed();
            let mut writer =
                Writer::<S> { line: splats[0], address: std::ptr::null_mut(), held: 0..0 };
            for index in 0..rows.len() {
                let row = Row::<S, T, F>::new(rows.at(index), shape.splat, &raw mut splats);
                // An element that straddles two lines cannot be computed a line at a time.
                if F::COMBINE == Combine::Set
                    && shape.stream
                    && row.target.addr() % size_of::<T>() == 0
                {
                    if index + EDGE_LEAD < rows.len() {
                        prefetch_edges(&rows, index + EDGE_LEAD, shape.bytes);
                    }
                    row.stream(shape.bytes, &mut writer, ahead);
                } else {
                    row.store(shape.bytes, ahead);
                }
            }
            writer.flush();
        }
    }
}

/// Where `row` does not continue the one before it, their partial lines go through the cache.
#[inline(always)]
unsafe fn prefetch_edges(rows: &Rows, row: usize, bytes: usize) {
    // SAFETY: the caller passes a row that exists and is not the first.
    let (end, start) = unsafe { (rows.at(row - 1)[0].wrapping_add(bytes), rows.at(row)[0]) };
    for edge in [end, start] {
        if end != start && edge.addr() % LINE != 0 {
            prefetch(edge);
        }
    }
}

struct Row<S, T, F> {
    target: *mut u8,
    factors: [*const u8; 2],
    /// All ones for a factor that moves along the row, and 0 for one that stays on its splat.
    moves: [usize; 2],
    types: PhantomData<(S, T, F)>,
}

impl<S: Isa, T: Element, F: Formula> Row<S, T, F> {
    #[inline(always)]
    unsafe fn new(
        [target, a, b]: [*mut u8; 3],
        splat: [bool; 2],
        splats: *mut [S::Line; 2],
    ) -> Self {
        let mut row = Self { target, factors: [a, b], moves: [!0; 2], types: PhantomData };
        for k in 0..1 + usize::from(F::PRODUCT) {
            if splat[k] {
                // SAFETY: a splat factor is one valid element, and `splats` outlives the row.
                unsafe {
                    let line = (&raw mut (*splats)[k]).cast::<T>();
                    let lanes = std::slice::from_raw_parts_mut(line, LINE / size_of::<T>());
                    lanes.fill(*row.factors[k].cast::<T>());
                    (row.factors[k], row.moves[k]) = (line.cast(), 0);
                }
            }
        }
        row
    }

    /// The new bytes `part` of the line that starts `at` bytes into the row (wrapping).
    #[inline(always)]
    unsafe fn value(&self, at: usize, part: Option<Range<usize>>) -> S::Line {
        let factor = |k: usize| self.factors[k].wrapping_add(at & self.moves[k]);
        // SAFETY: the bytes are inside the row.
        unsafe {
            let mut value = load::<S>(factor(0), &part);
            if F::PRODUCT {
                value = S::apply::<T>(Arith::Mul, value, load::<S>(factor(1), &part));
            }
            match F::ARITH {
                Some(op) => {
                    S::apply::<T>(op, load::<S>(self.target.wrapping_add(at), &part), value)
                }
                None => value,
            }
        }
    }

    /// Writes the whole lines from `at` on, and returns where they end.
    #[inline(always)]
    unsafe fn lines<const STREAM: bool>(
        &self,
        mut at: usize,
        bytes: usize,
        ahead: &mut Prefetcher,
    ) -> usize {
        let end = bytes - (bytes - at) % LINE;
        let step = if ahead.is_idle() { bytes } else { STEP };
        ahead.advance(bytes - (end - at).saturating_sub(step));
        loop {
            let stop = end.min(at + step);
            while at < stop {
                // SAFETY: the line is inside the row, and aligned if it is streamed.
                unsafe {
                    let (to, value) = (self.target.add(at), self.value(at, None));
                    if STREAM { S::stream(to, value) } else { S::store(to, value) }
                }
                at += LINE;
            }
            if at == end {
                return end;
            }
            ahead.advance(step.min(end - at));
        }
    }

    #[inline(always)]
    unsafe fn store(&self, bytes: usize, ahead: &mut Prefetcher) {
        // SAFETY: all of it is inside the row.
        unsafe {
            let end = self.lines::<false>(0, bytes, ahead);
            if end < bytes {
                let tail = 0..bytes - end;
                S::store_part(self.target.add(end), self.value(end, Some(tail.clone())), tail);
            }
        }
    }

    #[inline(always)]
    unsafe fn stream(&self, bytes: usize, writer: &mut Writer<S>, ahead: &mut Prefetcher) {
        let skew = self.target.addr() % LINE;
        let head = (skew.wrapping_neg() % LINE).min(bytes);
        // SAFETY: all of it is inside the row.
        unsafe {
            if head > 0 {
                let part = skew..skew + head;
                let value = self.value(skew.wrapping_neg(), Some(part.clone()));
                writer.write(self.target.wrapping_sub(skew), value, part);
            }
            let end = self.lines::<true>(head, bytes, ahead);
            if end < bytes {
                let tail = 0..bytes - end;
                writer.write(self.target.add(end), self.value(end, Some(tail.clone())), tail);
            }
        }
    }
}

#[inline(always)]
unsafe fn load<S: Isa>(from: *const u8, part: &Option<Range<usize>>) -> S::Line {
    // SAFETY: the caller's promise.
    unsafe {
        match part {
            Some(part) => S::load_part(from, part.clone()),
            None => S::load(from),
        }
    }
}

/// Holds back a partial line until the next row completes it, since only whole lines can be
/// streamed, and any other store first reads the line from memory.
struct Writer<S: Isa> {
    line: S::Line,
    address: *mut u8,
    held: Range<usize>,
}

impl<S: Isa> Writer<S> {
    #[inline(always)]
    unsafe fn write(&mut self, address: *mut u8, line: S::Line, part: Range<usize>) {
        // SAFETY: what is held, and `part`, are bytes of the target.
        unsafe {
            if address == self.address && part.start == self.held.end {
                (self.line, self.held.end) = (S::splice(self.line, line, part.start), part.end);
                if self.held.len() == LINE {
                    S::stream(address, self.line);
                    self.held = 0..0;
                }
            } else {
                self.flush();
                *self = Self { line, address, held: part };
            }
        }
    }

    #[inline(always)]
    unsafe fn flush(&self) {
        if !self.held.is_empty() {
            // SAFETY: what is held are bytes of the target.
            unsafe { S::store_part(self.address, self.line, self.held.clone()) };
        }
    }
}
