//! Walks the tiles of a plan.

use std::ops::Range;

use super::{Kernel, Tile, Tiling};
use crate::axes::{LINE, each};
use crate::element::Element;
use crate::formula::Spec;
use crate::rows::{self, Ahead, RowShape, Rows};
use crate::scratch::with_scratch;
use crate::writer::{Held, Holding};
use crate::{Slots, scalar, threads, with_element};

/// How far ahead rows are fetched from a distant L3, where stores otherwise wait for their lines.
/// On 16 Xeon cores it made products that outgrow L2 up to 1.4 times as quick, and twice as far
/// did no better. On Zen 5 it cost up to a tenth.
const NEAR: usize = 8 * LINE;

/// A tile, and where each operand's part of it starts.
type Located<'a> = (&'a Tile, [*mut u8; 3]);

impl Tiling {
    /// # Safety
    /// As [`crate::Plan::run`].
    pub unsafe fn run(&self, slots: Slots) {
        let starts = each(|k| self.origins[k].at(slots, 0));
        let width = threads::width(self.traffic);
        let cached = self.cached_if_shared && width > 1;
        // A target that is also a factor is in the cache already, where streaming gains nothing.
        let stream = self.stream && !cached && !starts[1..].contains(&starts[0]);
        let largest = &self.tiles[0];
        let held = usize::from(stream) * if self.side_by_side { largest.rows[0].len() } else { 1 };
        let ends = each(|k| largest.packed[..=k].iter().sum::<usize>().next_multiple_of(LINE));
        let work = |tiles| {
            with_scratch(ends[2] + held * size_of::<Held>(), |scratch| {
                // SAFETY: the caller's promise; tiles share no target element.
                unsafe {
                    let holding = stream.then(|| Holding::new(scratch.add(ends[2]), held));
                    self.walk(
                        slots,
                        tiles,
                        [scratch, scratch.add(ends[0]), scratch.add(ends[1])],
                        holding,
                        !cached,
                    );
                    if let Some(holding) = holding {
                        holding.finish(self.spec.level);
                    }
                }
            });
        };
        if cached {
            threads::for_jobs(self.tile_count(), width, 1, work);
        } else {
            threads::for_ranges(self.tile_count(), self.traffic, work);
        }
    }

    /// Tiles are numbered as if every region had as many as the first, which has the most.
    fn tile_count(&self) -> usize {
        let last = self.grid.len() - 1;
        last * self.regions[0].len() + self.regions[self.grid.shapes.len() - 1].len()
    }

    unsafe fn walk<'a>(
        &'a self,
        slots: Slots,
        tiles: Range<usize>,
        buffers: [*mut u8; 3],
        stream: Option<Holding>,
        fetches: bool,
    ) {
        let (mut last, mut waiting): ([_; 3], Option<Located>) = ([None; 3], None);
        // Each tile is computed once the next is known, so as to prefetch it.
        let mut advance = |coming: Option<Located<'a>>| {
            if let Some((tile, at)) = std::mem::replace(&mut waiting, coming) {
                let starts = coming.map_or(at, |(_, starts)| starts);
                let next = each(|k| {
                    (starts[k].addr().wrapping_sub(at[k].addr())
                        * usize::from(fetches && self.fetch[k])) as isize
                });
                // SAFETY: the caller's promise.
                unsafe {
                    self.compute(
                        (tile, at),
                        (next, !fetches && self.fetch_near),
                        &mut last,
                        buffers,
                        stream,
                    )
                };
            }
        };
        let most = self.regions[0].len();
        for region in tiles.start / most..tiles.end.div_ceil(most) {
            let (offsets, shape) = self.grid.locate(region);
            let starts = each(|k| self.origins[k].at(slots, offsets[k]));
            let (steps, first) = (self.regions[shape].iter(), region * most);
            for step in steps.take(tiles.end - first).skip(tiles.start.saturating_sub(first)) {
                advance(Some((
                    &self.tiles[step.tile],
                    each(|k| starts[k].wrapping_offset(step.offsets[k])),
                )));
            }
        }
        advance(None);
    }

    /// Computes one tile while it prefetches the one that is `next` bytes on, where that is not 0.
    /// With `near`, its rows prefetch themselves instead. `last` is what each factor's buffer holds.
    #[inline(always)]
    unsafe fn compute(
        &self,
        (tile, at): Located,
        (next, near): ([isize; 3], bool),
        last: &mut [Option<(*const Tile, *mut u8)>; 3],
        buffers: [*mut u8; 3],
        stream: Option<Holding>,
    ) {
        let bases = each(|k| if tile.packed[k] > 0 { buffers[k] } else { at[k] });
        let lead = |k: usize| if near { NEAR as isize } else { next[k] };
        let coming =
            each(|k| bases[k].wrapping_offset(if tile.packed[k] > 0 { 0 } else { lead(k) }));
        let wanted = each(|k| near || (self.fetch_rows[k] && next[k] != 0));
        let ahead = Ahead { wanted, bases: coming, lead: 0 };
        let rows =
            Rows { count: tile.rows[0].len(), bases, offsets: each(|k| &tile.rows[k][..]), ahead };
        // SAFETY: the plan keeps every offset inside an operand or its buffer.
        unsafe {
            match &tile.kernel {
                Kernel::Strided(row) => {
                    scalar::strided(self.spec, &rows, row, [self.flips[1], self.flips[2]], [0; 3])
                }
                Kernel::Crossing(crossing) => crossing.run(self.spec, &rows),
                &Kernel::Rows { bytes, splat, ref movers } => {
                    for k in 1..3 {
                        if let Some(mover) = &movers[k]
                            && last[k] != Some((tile, at[k]))
                        {
                            last[k] = Some((tile, at[k]));
                            mover.run(buffers[k], at[k], next[k]);
                            if self.flips[k].any() {
                                self.flip(k, buffers[k], tile.packed[k]);
                            }
                        }
                    }
                    let level = if stream.is_some() { self.spec.level } else { self.cached_level };
                    rows::run(
                        Spec { level, ..self.spec },
                        &rows,
                        RowShape { bytes, splat, stream },
                    );
                    if let Some(mover) = &movers[0] {
                        mover.run(at[0], buffers[0], 0);
                    }
                }
            }
        }
    }

    /// Applies a conjugate or negative view's sign changes to its packed copy.
    unsafe fn flip(&self, operand: usize, buffer: *mut u8, bytes: usize) {
        let flip = self.flips[operand];
        with_element!(self.spec.dtype, T => {
            // SAFETY: scratch memory is initialised and aligned, and any bits are a `T`.
            let values = unsafe { std::slice::from_raw_parts_mut(buffer.cast::<T>(), bytes / size_of::<T>()) };
            values.iter_mut().for_each(|value| *value = value.flip(flip));
        });
    }
}
