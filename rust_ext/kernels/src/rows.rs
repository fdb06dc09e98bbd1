//! The vector kernel: one formula over rows that are contiguous in the target.
//!
//! These loops are bound by their stores, so they keep all their state in registers: one more
//! store for each row, to the stack, was measured to cost a quarter of the speed in L3.

use std::marker::PhantomData;
use std::ops::Range;

use crate::Combine;
use crate::axes::{LINE, each};
use crate::element::{Arith, Element};
use crate::formula::{Formula, Spec, specialised};
use crate::simd::{Isa, Job, prefetch};
use crate::writer::Holding;

/// Rows of the target and of two factors. The second factor is ignored unless it is a product.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub count: usize,
    pub bases: [*mut u8; 3],
    /// Each operand's offset for each row, and for `ahead.lead` rows more.
    pub offsets: [&'a [isize]; 3],
    pub ahead: Ahead,
}

/// What to prefetch while a row is computed. The hardware follows long runs within a page by
/// itself, but tiles and indexed rows are neither.
#[derive(Clone, Copy)]
pub struct Ahead {
    /// A kernel may fetch the other operands too, where that is cheaper than a test.
    pub wanted: [bool; 3],
    pub bases: [*mut u8; 3],
    /// How many rows ahead.
    pub lead: usize,
}

impl Rows<'_> {
    /// # Safety
    /// `row` is below `count`.
    #[inline(always)]
    pub unsafe fn at(&self, row: usize) -> [*mut u8; 3] {
        // SAFETY: the caller's promise.
        each(|k| self.bases[k].wrapping_offset(unsafe { *self.offsets[k].get_unchecked(row) }))
    }

    /// Where the rows to prefetch during `row` start.
    ///
    /// # Safety
    /// `row` is below `count`.
    #[inline(always)]
    pub unsafe fn coming(&self, row: usize) -> [*mut u8; 3] {
        // SAFETY: the tables go on for `lead` rows.
        unsafe { Self { bases: self.ahead.bases, ..*self }.at(row + self.ahead.lead) }
    }
}

#[derive(Clone, Copy)]
pub struct RowShape {
    pub bytes: usize,
    /// Whether a factor is one element for the whole row, rather than contiguous.
    pub splat: [bool; 2],
    /// To store past the cache, where to hold partial lines.
    pub stream: Option<Holding>,
}

/// # Safety
/// Every row is valid for `shape`.
#[inline(always)]
pub unsafe fn run(spec: Spec, rows: &Rows, shape: RowShape) {
    // SAFETY: the caller's promise.
    unsafe {
        specialised!(spec, T, F => spec.level.run(RowsJob { rows, shape, types: PhantomData::<(T, F)> }))
    }
}

struct RowsJob<'a, T, F> {
    rows: &'a Rows<'a>,
    shape: RowShape,
    types: PhantomData<(T, F)>,
}

impl<T: Element, F: Formula> Job for RowsJob<'_, T, F> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Isa>(self) {
        assert!(F::COMBINE != Combine::Divide, "counts are not elements");
        let (mut rows, mut splat) = (*self.rows, self.shape.splat);
        if F::PRODUCT && splat[0] {
            splat.reverse();
            rows.bases.swap(1, 2);
            rows.offsets.swap(1, 2);
            rows.ahead.bases.swap(1, 2);
        }
        // SAFETY: the caller's promise. Each call is compiled for its constant arguments.
        unsafe {
            match (splat[0], F::PRODUCT && splat[1]) {
                (false, false) => choose::<S, T, F>(&rows, self.shape, [false, false]),
                (false, true) => choose::<S, T, F>(&rows, self.shape, [false, true]),
                (true, _) => choose::<S, T, F>(&rows, self.shape, [true, F::PRODUCT]),
            }
        }
    }
}

#[inline(always)]
unsafe fn choose<S: Isa, T: Element, F: Formula>(rows: &Rows, shape: RowShape, splat: [bool; 2]) {
    // An element that straddles two lines cannot be streamed a line at a time.
    let streams = F::COMBINE == Combine::Set && rows.bases[0].addr().is_multiple_of(size_of::<T>());
    let wanted = rows.ahead.wanted;
    // SAFETY: the caller's promise. Each call is compiled for its constant arguments.
    unsafe {
        match shape.stream {
            Some(holding) if streams && (wanted[1] | wanted[2]) => {
                streamed::<S, T, F>(rows, shape.bytes, splat, true, holding)
            }
            Some(holding) if streams => {
                streamed::<S, T, F>(rows, shape.bytes, splat, false, holding)
            }
            _ if wanted[0] => stored::<S, T, F>(rows, shape.bytes, splat, [true; 3]),
            _ if wanted[1] | wanted[2] => {
                stored::<S, T, F>(rows, shape.bytes, splat, [false, true, true])
            }
            _ => stored::<S, T, F>(rows, shape.bytes, splat, [false; 3]),
        }
    }
}

#[inline(always)]
unsafe fn stored<S: Isa, T: Element, F: Formula>(
    rows: &Rows,
    bytes: usize,
    splat: [bool; 2],
    fetched: [bool; 3],
) {
    let (end, tail) = (bytes / LINE * LINE, bytes % LINE);
    for index in 0..rows.count {
        // SAFETY: all of it is inside the row.
        unsafe {
            let row = Row::<S, T, F>::new(rows, index, splat, fetched);
            let mut at = 0;
            while at < end {
                row.fetch(at);
                S::store(row.at[0].add(at), row.value(at, None));
                at += LINE;
            }
            if tail > 0 {
                row.fetch(end);
                S::store_part(row.at[0].add(end), row.value(end, Some(0..tail)), 0..tail);
            }
            row.fetch(bytes - 1);
        }
    }
}

/// A wanted target is fetched only at the ends of its rows, which go through the cache.
#[inline(always)]
unsafe fn streamed<S: Isa, T: Element, F: Formula>(
    rows: &Rows,
    bytes: usize,
    splat: [bool; 2],
    fetch: bool,
    holding: Holding,
) {
    for index in 0..rows.count {
        // SAFETY: all of it is inside the row.
        unsafe {
            let row = Row::<S, T, F>::new(rows, index, splat, [false, fetch, fetch]);
            let (target, mut at) = (row.at[0], 0);
            if rows.ahead.wanted[0] {
                for edge in [row.coming[0], row.coming[0].wrapping_add(bytes)] {
                    if !edge.addr().is_multiple_of(LINE) {
                        prefetch(edge);
                    }
                }
            }
            let skew = target.addr() % LINE;
            if skew > 0 {
                row.fetch(0);
                at = (LINE - skew).min(bytes);
                let value = row.value(skew.wrapping_neg(), Some(skew..skew + at));
                holding.write::<S>(index, target.wrapping_sub(skew), value, skew..skew + at);
            }
            while at + LINE <= bytes {
                row.fetch(at);
                S::stream(target.add(at), row.value(at, None));
                at += LINE;
            }
            if at < bytes {
                row.fetch(at);
                holding.write::<S>(
                    index,
                    target.add(at),
                    row.value(at, Some(0..bytes - at)),
                    0..bytes - at,
                );
            }
            row.fetch(bytes - 1);
        }
    }
}

struct Row<S: Isa, T, F> {
    at: [*mut u8; 3],
    splats: [Option<S::Line>; 2],
    coming: [*mut u8; 3],
    fetched: [bool; 3],
    types: PhantomData<(T, F)>,
}

impl<S: Isa, T: Element, F: Formula> Row<S, T, F> {
    #[inline(always)]
    unsafe fn new(rows: &Rows, index: usize, splat: [bool; 2], fetched: [bool; 3]) -> Self {
        // SAFETY: the row exists, and a splat factor is one valid element.
        unsafe {
            let at = rows.at(index);
            let a = if splat[0] { Some(S::splat::<T>(at[1])) } else { None };
            let b = if splat[1] { Some(S::splat::<T>(at[2])) } else { None };
            let fetched =
                [fetched[0], fetched[1] && !splat[0], fetched[2] && F::PRODUCT && !splat[1]];
            Self { at, splats: [a, b], coming: rows.coming(index), fetched, types: PhantomData }
        }
    }

    #[inline(always)]
    fn fetch(&self, at: usize) {
        for k in 0..3 {
            if self.fetched[k] {
                prefetch(self.coming[k].wrapping_add(at));
            }
        }
    }

    /// The new bytes `part` of the line that starts `at` bytes into the row (wrapping).
    #[inline(always)]
    unsafe fn value(&self, at: usize, part: Option<Range<usize>>) -> S::Line {
        // SAFETY: the bytes are inside the row.
        unsafe {
            let mut value = self.load(1, at, &part);
            if F::PRODUCT {
                // A splat comes first, where a complex product does most of its shuffling.
                value = S::apply::<T>(Arith::Mul, self.load(2, at, &part), value);
            }
            match F::ARITH {
                Some(op) => S::apply::<T>(op, self.load(0, at, &part), value),
                None => value,
            }
        }
    }

    #[inline(always)]
    unsafe fn load(&self, operand: usize, at: usize, part: &Option<Range<usize>>) -> S::Line {
        let from = self.at[operand].wrapping_add(at);
        // SAFETY: as `value`.
        unsafe {
            match (if operand > 0 { self.splats[operand - 1] } else { None }, part) {
                (Some(line), _) => line,
                (None, Some(part)) => S::load_part(from, part.clone()),
                (None, None) => S::load(from),
            }
        }
    }
}
