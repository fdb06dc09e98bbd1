//! Walks the loops around a row in batches.

use smallvec::SmallVec;

use super::index::{Index, Table};
use super::sharing::Share;
use crate::axes::{Axis, Places, coordinates, each, points};
use crate::{IndexError, Slots};

/// Rows in a batch: their three tables of offsets then take half of L1.
pub const BATCH_ROWS: usize = 1024;
/// The most rows that are fetched ahead: about the misses that a core keeps open.
pub const LEAD_ROWS: usize = 64;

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

    pub fn count(&self) -> usize {
        points(&self.grid)
    }

    pub fn most_rows(&self) -> usize {
        self.rows[0]
    }

    /// The words that hold a bit for each row of a batch.
    pub fn words(&self) -> usize {
        self.most_rows().div_ceil(64)
    }

    #[inline(always)]
    pub fn rows_of(&self, batch: usize) -> usize {
        let last = self.grid.first().is_none_or(|axis| (batch + 1).is_multiple_of(axis.extent));
        self.rows[usize::from(last)]
    }

    #[inline(always)]
    fn start(&self, batch: usize, column: usize) -> isize {
        coordinates(&self.grid, batch).map(|(axis, at)| axis.strides[column] * at as isize).sum()
    }

    /// Writes one operand's offsets for some `rows` of a batch.
    ///
    /// # Safety
    /// The index tensors are valid, and the batch has those rows.
    #[inline(always)]
    pub unsafe fn locate(
        &self,
        slots: Slots,
        batch: usize,
        operand: usize,
        rows: impl Iterator<Item = usize> + Clone,
        offsets: &mut [isize],
    ) -> Result<(), IndexError> {
        let start = self.start(batch, self.columns[operand]);
        for (offset, row) in offsets.iter_mut().zip(rows.clone()) {
            *offset = start + self.places[operand].at(row);
        }
        for table in self.lookups.iter().filter(|table| table.index.operand == operand) {
            let base = table.index.origin.at(slots, self.start(batch, table.index.column));
            // SAFETY: the caller's promise.
            unsafe { table.resolve_rows(base, rows.clone(), offsets)? };
        }
        Ok(())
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
        if let Some(marks) = share.and_then(|share| share.marks) {
            let (mut rows, mut count) = ([0_u16; BATCH_ROWS], 0);
            for (word, &bits) in marks[batch * self.words()..][..self.words()].iter().enumerate() {
                for_bits(bits, |bit| (rows[count], count) = ((word * 64 + bit) as u16, count + 1));
            }
            let rows = rows[..count].iter().map(|&row| usize::from(row));
            for (k, offsets) in queue.iter_mut().enumerate() {
                // SAFETY: the caller's promise, and only rows of the batch are marked.
                unsafe {
                    self.locate(slots, batch, k, rows.clone(), &mut offsets[queued..][..count])?
                };
            }
            return Ok(queued + count);
        }
        let added = queued..queued + self.rows_of(batch);
        let starts = each(|k| self.start(batch, self.columns[k]));
        // With a share, the other operands' offsets are needed only for the rows that it owns.
        let whole = each(|k| k == 0 || share.is_none() || self.looks_up(k));
        for k in (0..3).filter(|&k| whole[k]) {
            self.places[k].fill(starts[k], &mut queue[k][added.clone()]);
        }
        for table in &self.lookups {
            let base = table.index.origin.at(slots, self.start(batch, table.index.column));
            // SAFETY: the table holds the offsets of this batch's indices.
            unsafe { table.resolve(base, &mut queue[table.index.operand][added.clone()])? };
        }
        let Some(share) = share else { return Ok(added.end) };
        let mut kept = added.start;
        for first in added.clone().step_by(64) {
            for_bits(share.owned(&queue[0][first..added.end.min(first + 64)]), |bit| {
                for k in 0..3 {
                    queue[k][kept] = if whole[k] {
                        queue[k][first + bit]
                    } else {
                        starts[k] + self.places[k].at(first + bit - added.start)
                    };
                }
                kept += 1;
            });
        }
        Ok(kept)
    }
}

#[inline(always)]
fn for_bits(mut bits: u64, mut body: impl FnMut(usize)) {
    while bits != 0 {
        body(bits.trailing_zeros() as usize);
        bits &= bits - 1;
    }
}
