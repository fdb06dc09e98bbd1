//! The kernels behind a [`Mover`].

use super::{FROM, Method, Mover, TO};
use crate::axes::{Axis, LINE};
use crate::simd::{Isa, Job, prefetch};
use crate::square::{Square, transpose};

impl Mover {
    /// `next` is how far on the next source box is, or 0. Each load prefetches its twin
    /// there, so the memory stays busy while this box is rearranged.
    ///
    /// # Safety
    /// Both boxes are valid, and apart.
    pub unsafe fn run(&self, to: *mut u8, from: *const u8, next: isize) {
        // SAFETY: the caller's promise.
        unsafe { self.level.run(Move { mover: self, to, from, next }) }
    }
}

struct Move<'a> {
    mover: &'a Mover,
    to: *mut u8,
    from: *const u8,
    next: isize,
}

impl Job for Move<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Isa>(self) {
        let Self { mover, next, .. } = self;
        for offsets in &mover.outer {
            // SAFETY: the plan's offsets stay inside the caller's boxes.
            unsafe {
                let (to, from) = (self.to.offset(offsets[TO]), self.from.offset(offsets[FROM]));
                match &mover.method {
                    Method::Copy { unit, along } => match unit {
                        2 => copy::<S>(to, from, 2, along, next),
                        4 => copy::<S>(to, from, 4, along, next),
                        8 => copy::<S>(to, from, 8, along, next),
                        16 => copy::<S>(to, from, 16, along, next),
                        32 => copy::<S>(to, from, 32, along, next),
                        _ => copy::<S>(to, from, *unit, along, next),
                    },
                    Method::Transpose { unit, rows, columns } => match unit {
                        2 => squares::<S, 2>(to, from, rows, columns, next),
                        4 => squares::<S, 4>(to, from, rows, columns, next),
                        8 => squares::<S, 8>(to, from, rows, columns, next),
                        _ => squares::<S, 16>(to, from, rows, columns, next),
                    },
                    Method::Shuffle { steps, patterns } => {
                        let patterns = patterns.as_slice();
                        for step in steps {
                            let (to, from) =
                                (to.offset(step.offsets[TO]), from.offset(step.offsets[FROM]));
                            prefetch(from.wrapping_offset(next));
                            S::shuffle(to, from, patterns.get_unchecked(step.pattern));
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn copy<S: Isa>(
    mut to: *mut u8,
    mut from: *const u8,
    unit: usize,
    along: &Axis,
    next: isize,
) {
    let (to_stride, from_stride) = (along.strides[TO], along.strides[FROM]);
    let (whole, tail) = (unit / LINE * LINE, unit % LINE);
    for _ in 0..along.extent {
        // SAFETY: the caller's promise.
        unsafe {
            for at in (0..whole).step_by(LINE) {
                prefetch(from.add(at).wrapping_offset(next));
                S::store(to.add(at), S::load(from.add(at)));
            }
            prefetch(from.add(unit - 1).wrapping_offset(next));
            if unit < LINE && unit.is_power_of_two() {
                to.copy_from_nonoverlapping(from, unit);
            } else if tail > 0 {
                S::store_part(to.add(whole), S::load_part(from.add(whole), 0..tail), 0..tail);
            }
        }
        (to, from) = (to.wrapping_offset(to_stride), from.wrapping_offset(from_stride));
    }
}

#[inline(always)]
unsafe fn squares<S: Isa, const UNIT: usize>(
    to: *mut u8,
    from: *const u8,
    rows: &[isize],
    columns: &[isize],
    next: isize,
) {
    let width = LINE / UNIT;
    for (r, rows) in rows.chunks(width).enumerate() {
        for (c, columns) in columns.chunks(width).enumerate() {
            // SAFETY: the block starts inside both boxes, and keeps to their edges.
            unsafe {
                let (to, from) = (to.add(r * LINE), from.add(c * LINE));
                if rows.len() == width && columns.len() == width {
                    transpose::<S>(UNIT, Block::<UNIT, true> { to, from, rows, columns, next });
                } else {
                    transpose::<S>(UNIT, Block::<UNIT, false> { to, from, rows, columns, next });
                }
            }
        }
        for row in rows {
            prefetch(from.wrapping_offset(row + next).wrapping_add(columns.len() * UNIT - 1));
        }
    }
}

/// A square of offset tables. Unless `WHOLE`, it repeats its last row and masks the rest.
struct Block<'a, const UNIT: usize, const WHOLE: bool> {
    to: *mut u8,
    from: *const u8,
    rows: &'a [isize],
    columns: &'a [isize],
    next: isize,
}

impl<S: Isa, const UNIT: usize, const WHOLE: bool> Square<S> for Block<'_, UNIT, WHOLE> {
    #[inline(always)]
    unsafe fn row(&self, row: usize) -> S::Line {
        let row = if WHOLE { row } else { row.min(self.rows.len() - 1) };
        // SAFETY: the row is in the table, and has an element for each column.
        unsafe {
            let from = self.from.offset(*self.rows.get_unchecked(row));
            prefetch(from.wrapping_offset(self.next));
            if WHOLE { S::load(from) } else { S::load_part(from, 0..self.columns.len() * UNIT) }
        }
    }

    #[inline(always)]
    unsafe fn column(&self, column: usize, line: S::Line) {
        // SAFETY: a column in the table has room for an element of each row.
        unsafe {
            if WHOLE {
                S::store(self.to.offset(*self.columns.get_unchecked(column)), line);
            } else if let Some(offset) = self.columns.get(column) {
                S::store_part(self.to.offset(*offset), line, 0..self.rows.len() * UNIT);
            }
        }
    }
}
