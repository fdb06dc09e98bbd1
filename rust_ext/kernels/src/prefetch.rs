//! Fetches the memory that is needed next, at the pace of the work being done now.
//!
//! Hardware prefetchers follow long runs within a page. Tiles and indexed rows are neither, so
//! kernels report their progress to a [`Prefetcher`], which keeps the memory busy meanwhile.

use crate::axes::LINE;

#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and cannot fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Paces are fixed-point numbers with this many fraction bits.
const PACE_BITS: u32 = 10;

/// A position in a list of equally long runs.
#[derive(Clone, Copy, Default)]
struct Cursor<'a> {
    base: usize,
    runs: &'a [isize],
    run_bytes: usize,
    line: usize,
    end: usize,
    pace: usize,
    credit: isize,
}

impl Cursor<'_> {
    #[inline(always)]
    fn advance(&mut self, work: usize) {
        let (mut line, mut credit) =
            (self.line, self.credit + ((work * self.pace) >> PACE_BITS) as isize);
        while credit > 0 {
            if line >= self.end {
                let Some(offset) = self.runs.split_off_first() else { break };
                let start = self.base.wrapping_add_signed(*offset);
                (line, self.end) = (start & !(LINE - 1), start + self.run_bytes);
                // A run costs its bytes, however many lines they straddle.
                credit += ((self.end - line).next_multiple_of(LINE) - self.run_bytes) as isize;
            }
            prefetch(line as *const u8);
            line += LINE;
            credit -= LINE as isize;
        }
        (self.line, self.credit) = (line, credit);
    }
}

#[derive(Default)]
pub struct Prefetcher<'a> {
    cursors: [Cursor<'a>; 3],
    count: usize,
}

impl<'a> Prefetcher<'a> {
    /// Fetches `run_bytes` at each of `runs` from `base`, evenly over the next `work` bytes.
    pub fn follow(&mut self, base: *const u8, runs: &'a [isize], run_bytes: usize, work: usize) {
        let pace = ((runs.len() * run_bytes) << PACE_BITS).div_ceil(work);
        self.cursors[self.count] =
            Cursor { base: base as usize, runs, run_bytes, pace, ..Cursor::default() };
        self.count += 1;
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.count == 0
    }

    #[inline(always)]
    pub fn advance(&mut self, work: usize) {
        for cursor in &mut self.cursors[..self.count] {
            cursor.advance(work);
        }
    }
}
