//! Moves cursors: through nested loops, and to the start of a ragged row.

use std::ops::Range;

use stridebench_kernels::axes::Axis;
use stridebench_kernels::{DType, Origin, Slots};

use crate::nest::Loop;
use crate::step::{LEFT, STRIDED};
use crate::{Error, Pass};

/// Nested loops. Each has its counter in the cursor, from `first` on.
pub struct Loops {
    pub counts: Vec<usize>,
    first: usize,
    /// For each loop, what its step adds to a cursor, and the same as the faster loops start over.
    steps: Vec<isize>,
    carries: Vec<isize>,
}

/// Where each ragged row starts. Its methods need that tensor to be valid.
pub struct Starts {
    origin: Origin,
    stride: isize,
    wide: bool,
    rows: usize,
    entries: usize,
}

/// Ragged rows, as tiles meet them.
pub struct Segments {
    pub starts: Starts,
    /// The axis of the entries, whether it is the tile's rows (0) or columns (1), and a tile's part.
    pub entries: Axis,
    pub side: usize,
    pub block: usize,
    /// The entry of the cursor with the row's number.
    pub entry: usize,
}

impl Loops {
    pub fn new(loops: &[Loop], first: usize, length: usize) -> Self {
        let mut steps = vec![0; loops.len() * length];
        let mut carries = steps.clone();
        for (k, each) in loops.iter().enumerate() {
            let step = &mut steps[k * length..][..length];
            step[STRIDED..][..each.axis.strides.len()].copy_from_slice(&each.axis.strides);
            (0..2).for_each(|side| step[LEFT[side]] = -(each.takes[side] as isize));
            step[first + k] = 1;
            for (slower, carry) in carries.chunks_mut(length).enumerate().skip(k) {
                let times = if slower == k { 1 } else { 1 - each.axis.extent as isize };
                carry.iter_mut().zip(&*step).for_each(|(to, step)| *to += times * step);
            }
        }
        Self { counts: loops.iter().map(|each| each.axis.extent).collect(), first, steps, carries }
    }

    pub fn len(&self) -> usize {
        self.counts.iter().product()
    }

    /// Moves a cursor from the loops' first point to their `index`th.
    pub fn seek(&self, cursor: &mut [isize], mut index: usize) {
        for (count, step) in self.counts.iter().zip(self.steps.chunks(cursor.len())) {
            if index == 0 {
                break;
            }
            let times = (index % count) as isize;
            cursor.iter_mut().zip(step).for_each(|(to, step)| *to += times * step);
            index /= count;
        }
    }

    /// Makes `next` the point after `cursor`, which must have one.
    #[inline(always)]
    pub fn advance(&self, cursor: &[isize], next: &mut [isize]) {
        let mut k = 0;
        while cursor[self.first + k] as usize + 1 == self.counts[k] {
            k += 1;
        }
        let carry = &self.carries[k * cursor.len()..];
        next.iter_mut().zip(cursor).zip(carry).for_each(|((to, from), carry)| *to = from + carry);
    }
}

impl Starts {
    pub fn of(pass: &Pass) -> Option<Self> {
        pass.segments.as_ref().map(|access| Self {
            origin: Origin::new(access.slot, access.offset, access.dtype),
            stride: access.strides[0] * access.dtype.size() as isize,
            wide: access.dtype == DType::I64,
            rows: pass.plain.shape[0],
            entries: pass.plain.shape[1],
        })
    }

    #[inline(always)]
    unsafe fn start(&self, slots: Slots, row: usize) -> i64 {
        if row == self.rows {
            return self.entries as i64;
        }
        let at = self.origin.at(slots, row as isize * self.stride);
        // SAFETY: the caller passes a row of a valid tensor.
        unsafe { if self.wide { *at.cast() } else { (*at.cast::<i32>()).into() } }
    }

    pub unsafe fn check(&self, slots: Slots) -> Result<(), Error> {
        let (mut allowed, entries) = (0..=0, self.entries);
        for row in 0..self.rows {
            // SAFETY: the caller's promise.
            let start = unsafe { self.start(slots, row) };
            if !allowed.contains(&start) {
                return Err(Error::Segment { row, start, entries });
            }
            allowed = start..=entries as i64;
        }
        Ok(())
    }

    /// A row's first entry. It is in range even if another thread changes the offsets.
    #[inline(always)]
    pub unsafe fn edge(&self, slots: Slots, row: usize) -> usize {
        // SAFETY: the caller's promise.
        (unsafe { self.start(slots, row) } as usize).min(self.entries)
    }
}

impl Segments {
    /// The entries of a group's row.
    pub unsafe fn of(&self, slots: Slots, group: &[isize]) -> Range<usize> {
        let row = group[self.entry] as usize;
        // SAFETY: the caller's promise.
        unsafe { self.starts.edge(slots, row)..self.starts.edge(slots, row + 1) }
    }
}
