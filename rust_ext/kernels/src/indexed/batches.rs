//! Walks the loops around a row in batches, and shares the batches among threads.

use std::ops::Range;

use smallvec::SmallVec;

use super::index::{Index, Table, first_error};
use crate::axes::{Axis, Places, coordinates, each, points};
use crate::scratch::with_scratch;
use crate::{IndexError, Slots, threads};

/// Rows in a batch: their three tables of offsets then take half of L1.
pub const BATCH_ROWS: usize = 1024;
/// The most rows that are fetched ahead: about the misses that a core keeps open.
pub const LEAD_ROWS: usize = 64;

/// The batches, and the rows of each, that show how updates spread: a microsecond's worth.
const SAMPLES: usize = 4;
const SAMPLED_ROWS: usize = 128;
/// With fewer rows than this for each thread, a sample would miss that one has twice its due.
const FEWEST_HITS: usize = 12;
/// Hashing by this deals neighbouring pieces out evenly, whatever the indices' pattern.
const FIBONACCI: u32 = 0x9e37_79b9;

/// Each operand's offset for each row. A queue is run once it has a batch's rows, so it never
/// holds two batches' worth.
pub type Queue = [[isize; 2 * BATCH_ROWS + LEAD_ROWS]; 3];

pub struct Batches {
    /// Which of an axis's strides each of the queue's three operands has.
    pub columns: [usize; 3],
    /// The offsets of a batch's rows from its first, before lookups.
    places: [Places; 3],
    /// The lookups that are resolved into the queue.
    lookups: SmallVec<[Table; 1]>,
    /// The axes between batches, fastest first.
    grid: Vec<Axis>,
    /// The rows of a batch, and of one at the last step of the grid's first axis.
    rows: [usize; 2],
    /// How many consecutive batches may meet in a target element.
    pub group: usize,
}

impl Batches {
    /// Batches of at most `wanted` points of `axes`, which are fastest first.
    pub fn new(
        axes: &[Axis],
        wanted: usize,
        columns: [usize; 3],
        indices: impl IntoIterator<Item = Index>,
    ) -> Self {
        let (mut cut_axes, mut grid, mut batch) = (Vec::new(), Vec::new(), axes);
        let mut rows = [points(axes); 2];
        if let Some(cut) = (0..axes.len()).find(|&k| points(&axes[..=k]) > wanted) {
            let (inner, axis) = (points(&axes[..cut]), &axes[cut]);
            let block = wanted / inner;
            cut_axes.extend(axes[..cut].iter().cloned().chain([axis.with_extent(block)]));
            grid.extend([axis.blocks(block)].into_iter().chain(axes[cut + 1..].iter().cloned()));
            (batch, rows) = (&cut_axes, [inner * block, inner * ((axis.extent - 1) % block + 1)]);
        }
        let conflicts = grid.iter().rposition(|axis| axis.strides[0] == 0 && axis.extent > 1);
        Self {
            columns,
            places: each(|k| Places::of(batch, columns[k])),
            lookups: indices.into_iter().map(|index| Table::new(index, batch)).collect(),
            group: conflicts.map_or(1, |last| points(&grid[..=last])),
            grid,
            rows,
        }
    }

    /// These batches as one group, at each point of `axes`.
    pub fn repeated(mut self, axes: impl IntoIterator<Item = Axis>) -> Self {
        self.group = points(&self.grid);
        self.grid.extend(axes);
        self
    }

    pub fn looks_up(&self, operand: usize) -> bool {
        self.lookups.iter().any(|table| table.index.operand == operand)
    }

    /// The distance between an operand's rows in a batch, if it is always the same.
    pub fn step(&self, operand: usize) -> Option<isize> {
        self.places[operand].step().filter(|_| !self.looks_up(operand))
    }

    /// Has threads `walk` whole groups. If those are too few and there are `pieces`, each instead
    /// walks all the batches for its own pieces of the target.
    ///
    /// # Safety
    /// The index tensors are valid.
    pub unsafe fn share_out(
        &self,
        slots: Slots,
        traffic: usize,
        pieces: Option<Pieces>,
        walk: impl Fn(Range<usize>, Option<Share>, &mut Queue) -> Result<(), IndexError> + Sync,
    ) -> Result<(), IndexError> {
        let walk = |batches, share| {
            // SAFETY: scratch memory is initialised and aligned.
            with_scratch(size_of::<Queue>(), |at| walk(batches, share, unsafe { &mut *at.cast() }))
        };
        let (batches, width) = (points(&self.grid), threads::width(traffic));
        if width == 1 {
            return walk(0..batches, None);
        }
        let groups = batches / self.group;
        // Whole groups are the cheaper way to share, if no thread gets a fifth more than its due.
        let uneven = groups.div_ceil(width) * width * 5 > groups * 6;
        let Some(pieces) = pieces.filter(|_| uneven) else {
            return first_error(|report| {
                threads::for_ranges(groups, traffic, |range| {
                    report(walk(range.start * self.group..range.end * self.group, None));
                });
            });
        };
        // One stretch each is how copies and PyTorch's ops split a tensor, so it may be cached there.
        let in_order = (u64::from(u32::MAX) / ((pieces.span >> pieces.bits) as u64 + 1)) as u32;
        // SAFETY: the caller's promise.
        let even = unsafe { self.spreads_evenly(slots, pieces.span, width)? };
        let factor = if even { in_order } else { FIBONACCI };
        first_error(|report| {
            threads::for_each(width, &|number| {
                report(walk(0..batches, Some(Share::new(number, width, pieces.bits, factor))));
            });
        })
    }

    /// Whether a sample of the rows gives each of `width` equal stretches of the target about its due.
    unsafe fn spreads_evenly(
        &self,
        slots: Slots,
        span: usize,
        width: usize,
    ) -> Result<bool, IndexError> {
        let (batches, mut hits) =
            (points(&self.grid), SmallVec::<[usize; 64]>::from_elem(0, width));
        let scale = width as f32 / span as f32;
        for sample in 0..SAMPLES {
            // SAFETY: the caller's promise; scratch memory is initialised and aligned.
            with_scratch(size_of::<Queue>(), |at| unsafe {
                let (batch, queue) = (batches * (2 * sample + 1) / (2 * SAMPLES), &mut *at.cast());
                let rows = self.enqueue(slots, batch, None, queue, 0)?;
                for &offset in queue[0][..rows].iter().step_by(rows.div_ceil(SAMPLED_ROWS)) {
                    hits[((offset as f32 * scale) as usize).min(width - 1)] += 1;
                }
                Ok(())
            })?;
        }
        // Chance alone seldom adds more than three standard deviations.
        let due = hits.iter().sum::<usize>() / width;
        Ok(due >= FEWEST_HITS && hits.iter().all(|&count| count <= due + 3 * due.isqrt()))
    }

    /// Puts a batch's rows after the first `queued`, and returns how many there then are.
    ///
    /// # Safety
    /// The index tensors are valid.
    #[inline(always)]
    pub unsafe fn enqueue(
        &self,
        slots: Slots,
        batch: usize,
        share: Option<Share>,
        queue: &mut Queue,
        queued: usize,
    ) -> Result<usize, IndexError> {
        let start = |column: usize| -> isize {
            coordinates(&self.grid, batch)
                .map(|(axis, at)| axis.strides[column] * at as isize)
                .sum()
        };
        let last = self.grid.first().is_none_or(|axis| (batch + 1).is_multiple_of(axis.extent));
        let added = queued..queued + self.rows[usize::from(last)];
        let starts = each(|k| start(self.columns[k]));
        // With a share, the other operands' offsets are needed only for the rows that it owns.
        let whole = each(|k| k == 0 || share.is_none() || self.looks_up(k));
        for k in (0..3).filter(|&k| whole[k]) {
            self.places[k].fill(starts[k], &mut queue[k][added.clone()]);
        }
        for table in &self.lookups {
            let base = table.index.origin.at(slots, start(table.index.column));
            // SAFETY: the table holds the offsets of this batch's indices.
            unsafe { table.resolve(base, &mut queue[table.index.operand][added.clone()])? };
        }
        let Some(share) = share else { return Ok(added.end) };
        let mut kept = added.start;
        for first in added.clone().step_by(64) {
            let mut owned = share.owned(&queue[0][first..added.end.min(first + 64)]);
            while owned != 0 {
                let row = first + owned.trailing_zeros() as usize;
                for k in 0..3 {
                    queue[k][kept] = if whole[k] {
                        queue[k][row]
                    } else {
                        starts[k] + self.places[k].at(row - added.start)
                    };
                }
                (kept, owned) = (kept + 1, owned & (owned - 1));
            }
        }
        Ok(kept)
    }
}

/// How a target may be dealt out among threads.
#[derive(Clone, Copy)]
pub struct Pieces {
    /// The log2 of a piece's bytes.
    pub bits: u32,
    /// The bytes from the target's first element to the end of its last.
    pub span: usize,
}

/// Some pieces of the target. Whoever has them walks every batch, and runs the rows that land there.
#[derive(Clone, Copy)]
pub struct Share {
    piece_bits: u32,
    /// A piece's number times this is its hash.
    factor: u32,
    /// The hashes of its pieces: this many, from `first` on.
    first: u32,
    count: u32,
}

impl Share {
    /// The `number`th of two or more.
    fn new(number: usize, shares: usize, piece_bits: u32, factor: u32) -> Self {
        let [first, end] = [number, number + 1].map(|n| ((n as u64) << 32) / shares as u64);
        Self { piece_bits, factor, first: first as u32, count: (end - first) as u32 }
    }

    /// A bit for each of up to 64 offsets that is in the share.
    #[inline(always)]
    pub fn owned(self, offsets: &[isize]) -> u64 {
        let mut bits = 0;
        for (bit, offset) in offsets.iter().enumerate() {
            let hash = ((offset >> self.piece_bits) as u32).wrapping_mul(self.factor);
            bits |= u64::from(hash.wrapping_sub(self.first) < self.count) << bit;
        }
        bits
    }
}
