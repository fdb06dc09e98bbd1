//! Walks the tiles of a plan.

use std::ops::Range;

use super::{Plan, Role, Tile};
use crate::axes::{coordinates, points};
use crate::element::Element;
use crate::prefetch::Prefetcher;
use crate::rows::{self, RowShape, Rows};
use crate::scratch::with_scratch;
use crate::{Slots, pool, simd, with_element};

/// A tile, and where each operand's part of it starts.
type Place<'a> = (&'a Tile, [*mut u8; 3]);

impl Plan {
    /// # Safety
    /// As [`crate::Plan::run`].
    pub unsafe fn run(&self, slots: Slots) {
        pool::for_ranges(points(&self.grid), self.traffic, |tiles| {
            // SAFETY: the caller's promise; tiles share no target element.
            with_scratch(self.scratch[3], |scratch| unsafe { self.walk(slots, tiles, scratch) });
        });
    }

    fn locate(&self, slots: Slots, index: usize) -> Place<'_> {
        let (mut offsets, mut variant) = ([0; 3], 0);
        for (axis, step) in coordinates(&self.grid, index) {
            (0..3).for_each(|k| offsets[k] += step as isize * axis.strides[k]);
            variant |= if step + 1 == axis.extent { axis.strides[3] as usize } else { 0 };
        }
        (&self.tiles[variant], [0, 1, 2].map(|k| self.origins[k].at(slots, offsets[k])))
    }

    unsafe fn walk(&self, slots: Slots, tiles: Range<usize>, scratch: *mut u8) {
        let mut next = Some(self.locate(slots, tiles.start));
        // A target that is also a factor is in the cache already, where streaming gains nothing.
        let stream = self.stream && next.is_some_and(|(_, at)| !at[1..].contains(&at[0]));
        let mut last: Option<Place> = None;
        for index in tiles.clone() {
            let place = next.expect("located a turn ago");
            next = (index + 1 < tiles.end).then(|| self.locate(slots, index + 1));
            let packed = |k: usize| {
                k > 0
                    && last.is_some_and(|(tile, at)| {
                        std::ptr::eq(tile, place.0) && at[k] == place.1[k]
                    })
            };
            // SAFETY: the caller's promise.
            unsafe { self.compute(place, next, [0, 1, 2].map(packed), scratch, stream) };
            last = Some(place);
        }
        if stream {
            simd::fence();
        }
    }

    /// Computes one tile while it fetches the next. `packed` marks what scratch memory has already.
    unsafe fn compute(
        &self,
        (tile, at): Place,
        next: Option<Place>,
        packed: [bool; 3],
        scratch: *mut u8,
        stream: bool,
    ) {
        let movers = [0, 1, 2].map(|k| tile.movers[k].as_ref().filter(|_| !packed[k]));
        let mut ahead = Prefetcher::default();
        if let Some((coming, starts)) = next {
            let moved: usize = movers.iter().flatten().map(|mover| mover.bytes()).sum();
            let work = moved + tile.row_bytes * tile.rows[0].len();
            for k in (0..3).filter(|&k| starts[k] != at[k]) {
                if let Some((runs, bytes)) = &coming.runs[k] {
                    ahead.follow(starts[k], runs, *bytes, work);
                }
            }
        }
        let buffer = |k: usize| scratch.wrapping_add(self.scratch[k]);
        let bases =
            [0, 1, 2].map(|k| if self.roles[k] == Role::Packed { buffer(k) } else { at[k] });
        let splat = [1, 2].map(|k| self.roles[k] == Role::Splat);
        // SAFETY: the plan keeps every offset inside an operand or its part of scratch memory.
        unsafe {
            for k in 1..3 {
                if let Some(mover) = movers[k] {
                    mover.run(buffer(k), at[k], &mut ahead);
                    self.flip(k, buffer(k));
                }
            }
            let rows = Rows { bases, offsets: tile.rows.each_ref().map(Vec::as_slice) };
            rows::run(
                self.spec,
                rows,
                RowShape { bytes: tile.row_bytes, splat, stream },
                &mut ahead,
            );
            if let Some(mover) = movers[0] {
                mover.run(at[0], buffer(0), &mut ahead);
            }
        }
    }

    /// Applies a conjugate or negative view's sign changes to its packed copy.
    unsafe fn flip(&self, operand: usize, buffer: *mut u8) {
        let (flip, bytes) =
            (self.flips[operand], self.scratch[operand + 1] - self.scratch[operand]);
        if flip.any() {
            with_element!(self.spec.dtype, T => {
                // SAFETY: scratch memory is initialised and aligned, and any bits are a `T`.
                let values = unsafe { std::slice::from_raw_parts_mut(buffer.cast::<T>(), bytes / size_of::<T>()) };
                values.iter_mut().for_each(|value| *value = value.flip(flip));
            });
        }
    }
}
