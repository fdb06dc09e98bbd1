//! Feeds the rows of a part's batches to its kernel.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::batches::{BATCH_ROWS, Queue};
use super::sharing::Share;
use super::{Kernel, Part};
use crate::axes::each;
use crate::rows::{self, Ahead, RowShape, Rows};
use crate::simd::{Isa, Job};
use crate::writer::{Held, Holding};
use crate::{IndexError, Slots, scalar, threads};

impl Part {
    /// # Safety
    /// As [`crate::Plan::run`].
    pub unsafe fn run(
        &self,
        slots: Slots,
        check: &dyn Fn() -> Result<(), IndexError>,
    ) -> Result<(), IndexError> {
        let (level, width) = (self.spec.level, threads::width(self.traffic));
        let wanted = each(|k| width <= self.fetched_up_to[k]);
        // SAFETY: the caller's promise.
        unsafe {
            let walk = |batches, share: Option<Share>, queue: &mut Queue| {
                level.run(Walk { part: self, slots, wanted, batches, share, queue })
            };
            self.batches.share_out((slots, level), self.traffic, self.pieces, check, walk)
        }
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
    /// The operands to prefetch.
    wanted: [bool; 3],
    batches: Range<usize>,
    share: Option<Share<'a>>,
    queue: &'a mut Queue,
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
        let ahead = Ahead { wanted: self.wanted, bases, lead: part.lead };
        for batch in self.batches.clone() {
            // SAFETY: the caller's promise.
            queued =
                unsafe { part.batches.enqueue(self.slots, batch, self.share, self.queue, queued)? };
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
}
