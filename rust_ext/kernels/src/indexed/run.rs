//! Shares a plan's batches among threads, and feeds their rows to its kernel.

use std::ops::Range;

use super::index::first_error;
use super::{BATCH_ROWS, Kernel, Part, Plan, scalar};
use crate::axes::{LINE, coordinates, points};
use crate::prefetch::Prefetcher;
use crate::rows::{self, NARROW_LEAD, RowShape, Rows};
use crate::scratch::with_scratch;
use crate::simd::{self, Isa, Job};
use crate::{IndexError, Slots, pool};

/// The queue is run once it has a batch's rows, so it never holds two batches' worth.
const QUEUE_ROWS: usize = 2 * BATCH_ROWS;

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

/// The rows that one of several threads runs, when all of them walk every batch.
#[derive(Clone, Copy)]
struct Share {
    thread: usize,
    threads: usize,
    piece_bits: u32,
}

impl Share {
    /// Fibonacci hashing deals neighbouring pieces out evenly, whatever the indices' pattern.
    #[inline(always)]
    fn owns(self, offset: isize) -> bool {
        let hash = ((offset >> self.piece_bits) as u32).wrapping_mul(0x9e37_79b9);
        (u64::from(hash) * self.threads as u64) >> 32 == self.thread as u64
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
            Some(piece_bits) => pool::for_jobs(threads, threads, &|thread| {
                report(walk(0..batches, Some(Share { thread, threads, piece_bits })));
            }),
            None => pool::for_ranges(groups, self.traffic, |range| {
                report(walk(range.start * self.group..range.end * self.group, None));
            }),
        })
    }

    /// Runs the kernel on a queue of rows.
    #[inline(never)]
    unsafe fn compute(&self, rows: Rows) -> Result<(), IndexError> {
        let bytes = self.row.extent * self.spec.dtype.size();
        let wanted = self.fetch.map(|bytes| bytes > 0);
        let mut ahead = Prefetcher::default();
        for k in (0..3).filter(|&k| wanted[k]) {
            ahead.follow(rows.bases[k], rows.offsets[k], self.fetch[k], rows.len() * bytes);
        }
        // Lanes touch their part of the table in any order, so they need all of it a row early.
        let whole_row = if matches!(self.kernel, Kernel::Lanes { .. }) { bytes } else { 0 };
        ahead.advance((NARROW_LEAD * bytes).min(LEAD).max(whole_row));
        // SAFETY: the rows are resolved from checked indices.
        unsafe {
            match self.kernel {
                Kernel::Vector { splat, stream } if bytes <= LINE => {
                    rows::run_narrow(self.spec, rows, RowShape { bytes, splat, stream }, wanted);
                }
                Kernel::Vector { splat, stream } => {
                    rows::run(self.spec, rows, RowShape { bytes, splat, stream }, &mut ahead);
                }
                Kernel::Strided => {
                    scalar::strided(self.spec, rows, &self.row, self.flips, wanted, &mut ahead)
                }
                Kernel::Lanes { ref index, stream } => {
                    scalar::lanes(self.spec, rows, &self.row, index, stream, &mut ahead)?;
                }
            }
        }
        Ok(())
    }
}

/// How far ahead wide rows are fetched: the bandwidth of a core times the latency of memory.
const LEAD: usize = 8 << 10;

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
        let bases = self.part.origins.map(|origin| origin.at(self.slots, 0));
        let (mut queued, mut outcome) = (0, Ok(()));
        for batch in self.batches.clone() {
            // SAFETY: the caller's promise.
            outcome = unsafe { self.enqueue(batch, &mut queued) };
            if outcome.is_ok()
                && queued > 0
                && (queued >= BATCH_ROWS || batch + 1 == self.batches.end)
            {
                let offsets = self.queue.each_ref().map(|table| &table[..queued]);
                // SAFETY: as above.
                outcome = unsafe { self.part.compute(Rows { bases, offsets }) };
                queued = 0;
            }
            if outcome.is_err() {
                break;
            }
        }
        if let Kernel::Vector { stream: true, .. } | Kernel::Lanes { stream: true, .. } =
            self.part.kernel
        {
            simd::fence();
        }
        outcome
    }
}

impl Walk<'_> {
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
        for k in 0..3 {
            let start = start(part.columns[k]);
            for (entry, offset) in self.queue[k][added.clone()].iter_mut().zip(&part.offsets[k]) {
                *entry = start + offset;
            }
        }
        for (index, table) in &part.lookups {
            let base = index.origin.at(self.slots, start(index.column));
            // SAFETY: the table holds the offsets of this batch's indices.
            unsafe { index.resolve(base, table, &mut self.queue[index.operand][added.clone()])? };
        }
        let Some(share) = self.share else {
            *queued = added.end;
            return Ok(());
        };
        for row in added {
            let entries = [0, 1, 2].map(|k| self.queue[k][row]);
            (0..3).for_each(|k| self.queue[k][*queued] = entries[k]);
            *queued += usize::from(share.owns(entries[0]));
        }
        Ok(())
    }
}
