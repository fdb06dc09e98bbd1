//! Joins the partial lines at the ends of streamed rows.
//!
//! Only a whole line can be streamed, and any other store first reads its line from memory. So the
//! tail of a row is held back until the row that continues it brings the rest.

use std::ops::Range;

use crate::Level;
use crate::axes::LINE;
use crate::simd::{self, Isa, Job};

/// The bytes `part` of the line at `address`, not yet written.
#[repr(C, align(64))]
pub struct Held {
    line: [u8; LINE],
    address: *mut u8,
    part: Range<usize>,
}

/// One [`Held`] for all rows, or one for each row of a tile.
#[derive(Clone, Copy)]
pub struct Holding {
    first: *mut Held,
    count: usize,
}

impl Holding {
    /// # Safety
    /// `memory` is aligned room for `count` of [`Held`], until [`Self::finish`].
    pub unsafe fn new(memory: *mut u8, count: usize) -> Self {
        let first = memory.cast::<Held>();
        // SAFETY: the caller's promise; zeros hold nothing.
        unsafe { first.write_bytes(0, count) };
        Self { first, count }
    }

    /// # Safety
    /// `address` is aligned to a line, and its bytes `part` are this thread's to write.
    #[inline(always)]
    pub unsafe fn write<S: Isa>(
        self,
        row: usize,
        address: *mut u8,
        line: S::Line,
        part: Range<usize>,
    ) {
        // SAFETY: the caller's promise, now and for what is held.
        unsafe {
            let held = &mut *self.first.add(row.min(self.count - 1));
            if address == held.address && part.start == held.part.end {
                let joined = S::splice(S::load(held.line.as_ptr()), line, part.start);
                if held.part.start == 0 && part.end == LINE {
                    S::stream(address, joined);
                    held.part.end = 0;
                } else {
                    S::store(held.line.as_mut_ptr(), joined);
                    held.part.end = part.end;
                }
            } else {
                held.flush::<S>();
                S::store(held.line.as_mut_ptr(), line);
                (held.address, held.part) = (address, part);
            }
        }
    }

    /// Writes what is still held, and orders the streamed stores before whatever comes next.
    ///
    /// # Safety
    /// The target is still valid.
    pub unsafe fn finish(self, level: Level) {
        // SAFETY: the caller's promise.
        unsafe { level.run(self) };
        simd::fence();
    }
}

impl Job for Holding {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Isa>(self) {
        for row in 0..self.count {
            // SAFETY: `new`'s promise.
            unsafe { (*self.first.add(row)).flush::<S>() };
        }
    }
}

impl Held {
    #[inline(always)]
    unsafe fn flush<S: Isa>(&self) {
        if !self.part.is_empty() {
            // SAFETY: what is held are bytes of the target.
            unsafe { S::store_part(self.address, S::load(self.line.as_ptr()), self.part.clone()) };
        }
    }
}
