//! Accumulates a tile in a table that has an `f32` for each target element in its reach.

use std::ops::Range;

use super::Walk;
use super::vector::{LANES, Terms, USUAL, for_vectors};
use crate::IndexError;
use crate::axes::{Axis, arranged, coordinates, each, points};
use crate::element::{Arith, Element};
use crate::indexed::index::Index;
use crate::simd::Isa;

const CELL: usize = size_of::<f32>();

pub struct Table {
    /// The table's fastest axis and its others, with their strides in the target.
    run: Axis,
    runs: Vec<Axis>,
    /// The cells from one run to the next.
    pitch: usize,
    /// The log2 of the cells that share a place among a mean's counts.
    count_bits: u32,
    /// The axes between tiles.
    tiles: Vec<Axis>,
}

#[derive(Default)]
pub struct Sums {
    values: Vec<f32>,
    /// For a mean, the updates of each cell, or of each row at its first cell.
    counts: Vec<u64>,
}

impl Sums {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.values[..]) + size_of_val(&self.counts[..])
    }

    /// Room for `cells` values and a vector more, that starts on a cache line.
    pub fn room(&mut self, cells: usize) -> *mut f32 {
        if self.values.len() < cells + 2 * LANES {
            self.values = vec![0.0; cells + 2 * LANES];
        }
        let start = self.values.as_mut_ptr();
        start.wrapping_add(start.addr().wrapping_neg() / CELL % LANES)
    }
}

impl Table {
    /// Lays the table out in the target's order, and points `tile`, `tiles` and the target's
    /// `indices` at it instead. If `has_row`, the tile's first axis is the table's fastest.
    pub fn new(
        tile: &mut [Axis],
        tiles: &mut [Axis],
        indices: &mut [Index],
        has_row: bool,
    ) -> Self {
        let mut axes: Vec<_> = tile.iter_mut().map(|a| (a.extent, &mut a.strides[0])).collect();
        let own = indices.iter_mut().filter(|index| index.operand == 0);
        axes.extend(own.flat_map(|index| &mut index.digits).map(|(n, stride)| (*n, stride)));
        axes[usize::from(has_row)..].sort_by_key(|(_, stride)| **stride);
        let mut runs: Vec<_> = axes.iter().map(|(n, stride)| Axis::new(*n, [**stride])).collect();
        let mut cells = 1;
        for (position, (extent, stride)) in axes.into_iter().enumerate() {
            (*stride, cells) = ((cells * CELL) as isize, cells * extent);
            if has_row && position == 0 {
                // Rows are whole vectors, so that none is ever stored in part.
                cells = cells.next_multiple_of(LANES);
            }
        }
        if !has_row {
            runs = arranged(runs, |_| ());
        }
        let run = if runs.is_empty() { Axis::new(1, [0]) } else { runs.remove(0) };
        let count_bits = if has_row { LANES.ilog2() } else { 0 };
        let table =
            Self { pitch: cells / points(&runs), count_bits, run, runs, tiles: tiles.to_vec() };
        tiles.iter_mut().for_each(|axis| axis.strides[0] = 0);
        table
    }

    pub fn bytes(&self) -> usize {
        self.pitch * points(&self.runs) * CELL
    }

    /// # Safety
    /// As [`crate::Plan::run`].
    #[inline(always)]
    pub(super) unsafe fn run<S: Isa, T: Element, const ADDS: bool>(
        &self,
        terms: &Terms<S, T, ADDS>,
        walk: &mut Walk,
        tile: usize,
        batches: Range<usize>,
        sums: &mut Sums,
    ) -> Result<(), IndexError> {
        let (row, cells) = (&walk.part.row, self.bytes() / CELL);
        let values = sums.room(cells);
        let start = terms.bases[0].wrapping_offset(offset(&self.tiles, tile));
        sums.counts.clear();
        sums.counts.resize(if terms.count.is_some() { cells >> self.count_bits } else { 0 }, 0);
        // SAFETY: the caller's promise, and the batches' offsets are inside the table.
        unsafe {
            self.exchange::<S, T, ADDS>(walk, start, values, false);
            for batch in batches {
                let rows = walk.next(batch)?;
                match (row.extent, each(|k| row.strides[k])) {
                    (1, _) => elements(terms, walk, rows, values),
                    (_, [_, 2, 0]) => whole_rows(terms, walk, rows, USUAL, values),
                    (_, strides) => whole_rows(terms, walk, rows, strides, values),
                }
                if terms.count.is_some() {
                    walk.queue[0][..rows]
                        .iter()
                        .for_each(|&at| sums.counts[(at as usize / CELL) >> self.count_bits] += 1);
                }
            }
            if let Some(initial) = terms.count {
                let by = |count: u64| (count as i64 + initial).max(1) as f32;
                if self.count_bits == 0 {
                    for (cell, &count) in sums.counts.iter().enumerate() {
                        *values.add(cell) /= by(count);
                    }
                } else {
                    for first in (0..cells).step_by(self.pitch) {
                        if sums.counts[first >> self.count_bits] == 0 {
                            continue;
                        }
                        let by = by(sums.counts[first >> self.count_bits]);
                        (first..first + self.pitch).for_each(|cell| *values.add(cell) /= by);
                    }
                }
            }
            self.exchange::<S, T, ADDS>(walk, start, values, true);
        }
        Ok(())
    }

    /// Widens the target's elements into the table, or rounds them `back`.
    #[inline(always)]
    unsafe fn exchange<S: Isa, T: Element, const ADDS: bool>(
        &self,
        walk: &Walk,
        start: *mut u8,
        values: *mut f32,
        back: bool,
    ) {
        let (extent, stride) = (self.run.extent, self.run.strides[0]);
        for run in 0..points(&self.runs) {
            let cell = run * self.pitch;
            if walk.share.is_some_and(|share| share.owned(&[(cell * CELL) as isize]) == 0) {
                continue;
            }
            let start = start.wrapping_offset(offset(&self.runs, run));
            for_vectors!(extent, |first, count| {
                let at = start.wrapping_offset(first as isize * stride);
                // SAFETY: the caller's promise. What spills past a run is overwritten by the next.
                unsafe {
                    let cells = values.add(cell + first).cast();
                    if back {
                        Terms::<S, T, ADDS>::store(at, stride, count, S::load(cells));
                    } else {
                        S::store(cells, Terms::<S, T, ADDS>::load(at, stride, count));
                    }
                }
            });
        }
    }
}

#[inline(always)]
fn offset(axes: &[Axis], point: usize) -> isize {
    coordinates(axes, point).map(|(axis, at)| axis.strides[0] * at as isize).sum()
}

#[inline(always)]
unsafe fn whole_rows<S: Isa, T: Element, const ADDS: bool>(
    terms: &Terms<S, T, ADDS>,
    walk: &Walk,
    rows: usize,
    strides: [isize; 3],
    values: *mut f32,
) {
    let extent = walk.part.row.extent;
    for row in 0..rows {
        let [cell, a, b] = each(|k| walk.queue[k][row]);
        for_vectors!(extent, |first, count| {
            // SAFETY: the caller's promise.
            unsafe {
                let sums = values.byte_offset(cell).add(first).cast();
                let updates = terms.of_row([a, b], strides, first, count);
                S::store(sums, Terms::<S, T, ADDS>::join(S::load(sums), updates));
            }
        });
    }
}

/// Updates are widened a vector at a time, and then join their cells one by one.
#[inline(always)]
unsafe fn elements<S: Isa, T: Element, const ADDS: bool>(
    terms: &Terms<S, T, ADDS>,
    walk: &mut Walk,
    rows: usize,
    values: *mut f32,
) {
    let steps = each(|k| walk.part.batches.step(k));
    let [cells, a, b] = &mut *walk.queue;
    // The widened updates take the place of offsets that have been used.
    let a = a.as_mut_ptr();
    let updates = a.cast::<f32>();
    // SAFETY: the caller's promise, and the queue has room for a vector more than a batch.
    unsafe {
        for_vectors!(rows, |first, count| {
            let mut line = factor::<S, T, ADDS>(terms.bases[1], a.add(first), count, steps[1]);
            if terms.product {
                let other =
                    factor::<S, T, ADDS>(terms.bases[2], b.as_ptr().add(first), count, steps[2]);
                line = S::apply::<f32>(Arith::Mul, line, other);
            }
            S::store(updates.add(first).cast(), terms.signed(line));
        });
        for (row, &cell) in cells[..rows].iter().enumerate() {
            let sum = values.byte_offset(cell);
            *sum = (*sum).apply(Terms::<S, T, ADDS>::JOIN, *updates.add(row));
        }
    }
}

#[inline(always)]
unsafe fn factor<S: Isa, T: Element, const ADDS: bool>(
    base: *const u8,
    offsets: *const isize,
    count: usize,
    step: Option<isize>,
) -> S::Line {
    // SAFETY: the caller's promise.
    unsafe {
        match step {
            Some(2) => Terms::<S, T, ADDS>::load(base.offset(*offsets), 2, count),
            _ => Terms::<S, T, ADDS>::collect(count, |lane| base.offset(*offsets.add(lane))),
        }
    }
}
