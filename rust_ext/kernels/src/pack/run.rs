//! The kernels behind a [`Mover`].

use super::{FROM, Method, Mover, TO};
use crate::axes::{Axis, LINE};
use crate::prefetch::Prefetcher;
use crate::simd::{Isa, Job};

/// Shuffles, or small copies, between two reports to the prefetcher.
const STEP: usize = 32;

impl Mover {
    /// # Safety
    /// Both boxes are valid, and apart.
    pub unsafe fn run(&self, to: *mut u8, from: *const u8, ahead: &mut Prefetcher) {
        // SAFETY: the caller's promise.
        unsafe { self.level.run(Move { mover: self, to, from, ahead }) }
    }
}

struct Move<'a, 'b> {
    mover: &'a Mover,
    to: *mut u8,
    from: *const u8,
    ahead: &'a mut Prefetcher<'b>,
}

impl Job for Move<'_, '_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Isa>(self) {
        let Self { mover, ahead, .. } = self;
        let step_bytes = match &mover.method {
            Method::Shuffle { steps, .. } => mover.repeat_bytes / steps.len().div_ceil(STEP),
            _ => 0,
        };
        for offsets in &mover.outer {
            // SAFETY: the plan's offsets stay inside the caller's boxes.
            unsafe {
                let (to, from) = (self.to.offset(offsets[TO]), self.from.offset(offsets[FROM]));
                match &mover.method {
                    Method::Copy { unit, along } => match unit {
                        2 => copy::<2>(to, from, along, ahead),
                        4 => copy::<4>(to, from, along, ahead),
                        8 => copy::<8>(to, from, along, ahead),
                        16 => copy::<16>(to, from, along, ahead),
                        32 => copy::<32>(to, from, along, ahead),
                        _ => copy_runs::<S>(to, from, *unit, along, ahead),
                    },
                    Method::Transpose { unit, rows, columns } => match unit {
                        2 => transpose::<S, 2, 8>(to, from, rows, columns, ahead),
                        4 => transpose::<S, 4, 4>(to, from, rows, columns, ahead),
                        8 => transpose::<S, 8, 2>(to, from, rows, columns, ahead),
                        _ => transpose::<S, 16, 1>(to, from, rows, columns, ahead),
                    },
                    Method::Shuffle { steps, patterns } => {
                        for group in steps.chunks(STEP) {
                            ahead.advance(step_bytes);
                            for step in group {
                                let pattern = patterns.get_unchecked(step.pattern);
                                S::shuffle(
                                    to.offset(step.offsets[TO]),
                                    from.offset(step.offsets[FROM]),
                                    pattern,
                                );
                            }
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn copy<const UNIT: usize>(
    mut to: *mut u8,
    mut from: *const u8,
    along: &Axis,
    ahead: &mut Prefetcher,
) {
    let (to_stride, from_stride) = (along.strides[TO], along.strides[FROM]);
    for done in (0..along.extent).step_by(STEP) {
        let count = STEP.min(along.extent - done);
        ahead.advance(count * UNIT);
        for _ in 0..count {
            // SAFETY: the caller's promise.
            unsafe { to.copy_from_nonoverlapping(from, UNIT) };
            (to, from) = (to.wrapping_offset(to_stride), from.wrapping_offset(from_stride));
        }
    }
}

#[inline(always)]
unsafe fn copy_runs<S: Isa>(
    mut to: *mut u8,
    mut from: *const u8,
    unit: usize,
    along: &Axis,
    ahead: &mut Prefetcher,
) {
    let (to_stride, from_stride) = (along.strides[TO], along.strides[FROM]);
    let (whole, tail) = (unit / LINE * LINE, unit % LINE);
    let mut work = 0;
    for _ in 0..along.extent {
        // SAFETY: the caller's promise.
        unsafe {
            for at in (0..whole).step_by(LINE) {
                S::store(to.add(at), S::load(from.add(at)));
            }
            if tail > 0 {
                S::store_part(to.add(whole), S::load_part(from.add(whole), 0..tail), 0..tail);
            }
        }
        (to, from) = (to.wrapping_offset(to_stride), from.wrapping_offset(from_stride));
        work += unit;
        if work >= 4 * LINE {
            ahead.advance(std::mem::take(&mut work));
        }
    }
    ahead.advance(work);
}

/// Transposes square blocks of whole lines, so that a power-of-two stride, which puts every row
/// in one cache set, never makes a line load twice. `N` is the elements in 16 bytes.
#[inline(always)]
unsafe fn transpose<S: Isa, const UNIT: usize, const N: usize>(
    to: *mut u8,
    from: *const u8,
    rows: &[isize],
    columns: &[isize],
    ahead: &mut Prefetcher,
) {
    let width = 4 * N;
    for (r, rows) in rows.chunks(width).enumerate() {
        for (c, columns) in columns.chunks(width).enumerate() {
            ahead.advance(rows.len() * columns.len() * UNIT);
            // SAFETY: the block starts inside both boxes, and `block` keeps to its edges.
            unsafe {
                let (to, from) = (to.add(r * LINE), from.add(c * LINE));
                if rows.len() == width && columns.len() == width {
                    block::<S, UNIT, N, true>(to, from, rows, columns);
                } else {
                    block::<S, UNIT, N, false>(to, from, rows, columns);
                }
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the lines in registers")]
unsafe fn block<S: Isa, const UNIT: usize, const N: usize, const WHOLE: bool>(
    to: *mut u8,
    from: *const u8,
    rows: &[isize],
    columns: &[isize],
) {
    // SAFETY: lines are plain bytes; a partial block repeats its last row and masks the rest.
    unsafe {
        let mut groups: [[S::Line; N]; 4] = std::mem::zeroed();
        for g in 0..4 {
            let mut lines = groups[g];
            for k in 0..N {
                lines[k] = if WHOLE {
                    S::load(from.offset(*rows.get_unchecked(g * N + k)))
                } else {
                    let row = *rows.get_unchecked((g * N + k).min(rows.len() - 1));
                    S::load_part(from.offset(row), 0..columns.len() * UNIT)
                };
            }
            // log2(N) perfect shuffles transpose the N x N matrix in each 16 bytes.
            for _ in 0..N.ilog2() {
                let before = lines;
                for k in 0..N / 2 {
                    [lines[2 * k], lines[2 * k + 1]] =
                        S::interleave::<UNIT>(before[k], before[k + N / 2]);
                }
            }
            groups[g] = lines;
        }
        for k in 0..N {
            let lines =
                S::transpose_quarters([groups[0][k], groups[1][k], groups[2][k], groups[3][k]]);
            for q in 0..4 {
                if WHOLE {
                    S::store(to.offset(*columns.get_unchecked(q * N + k)), lines[q]);
                } else if let Some(column) = columns.get(q * N + k) {
                    S::store_part(to.offset(*column), lines[q], 0..rows.len() * UNIT);
                }
            }
        }
    }
}
