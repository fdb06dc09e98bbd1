//! Shares a plan's batches among threads, and feeds their rows to its kernel.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::index::first_error;
use super::{BATCH_ROWS, Kernel, LEAD_ROWS, Part, Plan};
use crate::axes::{coordinates, each, points};
use crate::rows::{self, Ahead, RowShape, Rows};
use crate::scratch::with_scratch;
use crate::simd::{Isa, Job};
use crate::writer::{Held, Holding};
use crate::{IndexError, Slots, pool, scalar};

/// The queue is run once it has a batch's rows, so it never holds two batches' worth.
const QUEUE_ROWS: usize = 2 * BATCH_ROWS + LEAD_ROWS;

impl Plan {
    /// # Safety
    /// As [`crate::Plan::run`].
    pub unsafe fn run(&self, slots: Slots) -> Result<(), IndexError> {
        // SAFETY: the caller's promise.
        unsafe {
            self.checks.iter().try_for_each(|check| check.run(self.parts[0].spec.level, slots))?;
            self.parts.iter().try_for_each(|part| part.run(slots))
        }
    }
}

/// Some pieces of the target. Whoever has them walks every batch, and runs the rows that land there.
#[derive(Clone, Copy)]
struct Share {
    piece_bits: u32,
    /// The hashes of its pieces: this many, from `first` on.
    first: u32,
    count: u32,
}

impl Share {
    /// The `number`th of two or more.
    fn new(number: usize, shares: usize, piece_bits: u32) -> Self {
        let [first, end] = [number, number + 1].map(|n| ((n as u64) << 32) / shares as u64);
        Self { piece_bits, first: first as u32, count: (end - first) as u32 }
    }

    /// A bit for each of up to 64 offsets that is in the share. Fibonacci hashing deals
    /// neighbouring pieces out evenly, whatever the indices' pattern.
    #[inline(always)]
    fn owned(self, offsets: &[isize]) -> u64 {
        let mut bits = 0;
        for (bit, offset) in offsets.iter().enumerate() {
            let hash = ((offset >> self.piece_bits) as u32).wrapping_mul(0x9e37_79b9);
            bits |= u64::from(hash.wrapping_sub(self.first) < self.count) << bit;
        }
        bits
    }
}

impl Part {
    unsafe fn run(&self, slots: Slots) -> Result<(), IndexError> {
        let (batches, threads) = (points(&self.grid), pool::width(self.traffic));
        let groups = batches / self.group;
        let walk = |batches, share| {
            with_scratch(size_of::<[[isize; QUEUE_ROWS]; 3]>(), |queue| {
                // SAFETY: the caller's promise; scratch memory is initialised and aligned.
                unsafe {
                    self.spec.level.run(Walk {
                        part: self,
                        slots,
                        batches,
                        share,
                        queue: &mut *queue.cast(),
                    })
                }
            })
        };
        // Whole groups are the cheaper way to share, if no thread gets a fifth more than its due.
        let uneven = groups.div_ceil(threads) * threads * 5 > groups * 6;
        first_error(|report| match self.piece_bits.filter(|_| uneven && self.group > 1) {
            Some(piece_bits) => pool::for_jobs(threads, threads, &|number| {
                report(walk(0..batches, Some(Share::new(number, threads, piece_bits))));
            }),
            None => pool::for_ranges(groups, self.traffic, |range| {
                report(walk(range.start * self.group..range.end * self.group, None));
            }),
        })
    }

    /// Runs the kernel on a queue of rows.
    #[inline(never)]
    unsafe fn compute(&self, rows: &Rows, stream: Option<Holding>) -> Result<(), IndexError> {
        let bytes = self.row.extent * self.spec.dtype.size();
        // SAFETY: the rows are resolved from checked indices.
        unsafe {
            match self.kernel {
                Kernel::Vector { splat } => {
                    rows::run(self.spec, rows, RowShape { bytes, splat, stream })
                }
                Kernel::Narrow => scalar::narrow(rows, bytes),
                Kernel::Strided => {
                    scalar::strided(self.spec, rows, &self.row, self.flips, self.spans)
                }
                Kernel::Lanes(ref lanes) => {
                    lanes.run(self.spec, rows, &self.row, self.spans, stream)?
                }
            }
        }
        Ok(())
    }
}

struct Walk<'a> {
    part: &'a Part,
    slots: Slots<'a>,
    batches: Range<usize>,
    share: Option<Share>,
    queue: &'a mut [[isize; QUEUE_ROWS]; 3],
}

impl Job for Walk<'_> {
    type Output = Result<(), IndexError>;

    #[inline(always)]
    unsafe fn run<S: Isa>(mut self) -> Self::Output {
        let mut held = MaybeUninit::<Held>::uninit();
        // SAFETY: `held` outlives the walk.
        let stream = self.part.stream.then(|| unsafe { Holding::new(held.as_mut_ptr().cast(), 1) });
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.batches(stream) };
        if let Some(holding) = stream {
            // SAFETY: the caller's promise.
            unsafe { holding.finish(self.part.spec.level) };
        }
        outcome
    }
}

impl Walk<'_> {
    #[inline(always)]
    unsafe fn batches(&mut self, stream: Option<Holding>) -> Result<(), IndexError> {
        let (part, mut queued) = (self.part, 0);
        let bases = each(|k| part.origins[k].at(self.slots, 0));
        let ahead = Ahead { wanted: part.wanted, bases, lead: part.lead };
        for batch in self.batches.clone() {
            // SAFETY: the caller's promise.
            unsafe { self.enqueue(batch, &mut queued)? };
            // The last rows stay queued: they are what the others prefetch.
            let count = if batch + 1 == self.batches.end {
                queued
            } else if queued >= BATCH_ROWS {
                queued - part.lead
            } else {
                0
            };
            if count > 0 {
                let offsets = each(|k| &self.queue[k][..count + part.lead]);
                // SAFETY: as above.
                unsafe { part.compute(&Rows { count, bases, offsets, ahead }, stream)? };
                self.queue.iter_mut().for_each(|table| table.copy_within(count..queued, 0));
                queued -= count;
            }
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn enqueue(&mut self, batch: usize, queued: &mut usize) -> Result<(), IndexError> {
        let part = self.part;
        let start = |column: usize| -> isize {
            coordinates(&part.grid, batch)
                .map(|(axis, at)| axis.strides[column] * at as isize)
                .sum()
        };
        let last = part.grid.first().is_none_or(|axis| (batch + 1).is_multiple_of(axis.extent));
        let added = *queued..*queued + if last { part.last_rows } else { part.offsets[0].len() };
        let starts = each(|k| start(part.columns[k]));
        // With a share, the other operands' offsets are needed only for the rows that it owns.
        let whole = each(|k| {
            k == 0
                || self.share.is_none()
                || part.lookups.iter().any(|table| table.index.operand == k)
        });
        for k in (0..3).filter(|&k| whole[k]) {
            for (entry, offset) in self.queue[k][added.clone()].iter_mut().zip(&part.offsets[k]) {
                *entry = starts[k] + offset;
            }
        }
        for table in &part.lookups {
            let base = table.index.origin.at(self.slots, start(table.index.column));
            // SAFETY: the table holds the offsets of this batch's indices.
            unsafe { table.resolve(base, &mut self.queue[table.index.operand][added.clone()])? };
        }
        let Some(share) = self.share else {
            *queued = added.end;
            return Ok(());
        };
        let mut kept = added.start;
        for first in added.clone().step_by(64) {
            let mut owned = share.owned(&self.queue[0][first..added.end.min(first + 64)]);
            while owned != 0 {
                let row = first + owned.trailing_zeros() as usize;
                for k in 0..3 {
                    self.queue[k][kept] = if whole[k] {
                        self.queue[k][row]
                    } else {
                        starts[k] + part.offsets[k][row - added.start]
                    };
                }
                (kept, owned) = (kept + 1, owned & (owned - 1));
            }
        }
        *queued = kept;
        Ok(())
    }
}
