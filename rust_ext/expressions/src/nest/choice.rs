//! Picks the axes of a tile, and orders the others into loops. Sizes come from sweeps on Zen 5.

use smallvec::SmallVec;
use stridebench_kernels::axes::{Axis, LINE, arranged, points};
use stridebench_kernels::{Access, Machine};

use super::{COLUMN, Loop, Nest, ROW};
use crate::kernels::LANES;
use crate::{Op, Pass, held};

/// Tiles are cut at multiples of this, so that even single bytes keep to whole lines.
const GRAIN: usize = 64;
/// A tile that crosses a factor's order: its points, and its rows, which are that factor's run.
const CROSSED: [usize; 2] = [2048, 32];
/// The same beyond the cache, where the target's rows end within lines or a factor follows them.
const CROSSED_WIDE: [usize; 2] = [16 << 10, 64];
/// How many times the usual size a tile has if it needs no buffer.
const UNBUFFERED: usize = 4;
/// The points along each side of a region of such tiles: a page, all that the hardware follows.
const REGION_RUN: usize = 1024;
/// A reduced row shorter than this is not worth a vector of its own.
const SHORT_ROW: usize = 16;
/// A row that is used again is one tile, up to this many times a tile's usual size.
const LONGEST_ROW: usize = 8;
/// Rows that go into the accumulators together, at least.
const DEPTH: usize = 4;

/// The axes that are not yet in the tile: those that are kept, and those that are reduced.
pub struct Chooser<'a> {
    pub pass: &'a Pass,
    pub rest: [Vec<Axis>; 2],
    /// The access whose order the loops follow.
    pub lead: usize,
    /// The points of a tile.
    pub budget: usize,
    pub is_far: bool,
    pub first_coordinate: usize,
}

/// The axes of a tile at their whole extents, with the extent in the tile of the last of the rows'.
pub struct Choice {
    rows: Vec<Axis>,
    columns: Axis,
    blocks: [usize; 2],
    reduced: u8,
    crossed: bool,
}

/// About `wanted` of an axis, so as to cut it into pieces of similar size.
fn block(extent: usize, wanted: usize, grain: usize) -> usize {
    let pieces = ((extent + wanted / 2) / wanted.max(1)).max(1);
    let grain = if wanted >= grain { grain } else { 1 };
    extent.div_ceil(pieces).next_multiple_of(grain).min(extent)
}

impl Chooser<'_> {
    /// How far one step along `axis` moves in an access. Unmoved counts as furthest.
    fn distance(&self, axis: &Axis, access: usize) -> usize {
        let first = 1 + self.pass.plain.factors.len();
        let lookups = self.pass.lookups().zip(&axis.strides[first..]);
        let moving = lookups.filter(|((owner, _), stride)| *owner == access && **stride != 0);
        // An index may lead anywhere, so it is further than any stride.
        match (moving.count(), axis.strides[access].unsigned_abs()) {
            (0, 0) => usize::MAX,
            (0, own) => own,
            _ => usize::MAX - 1,
        }
    }

    fn key(&self, axis: &Axis) -> (usize, usize) {
        (self.distance(axis, self.lead), axis.strides.iter().map(|s| s.unsigned_abs()).sum())
    }

    pub fn arrange(&mut self, single: Axis) {
        for kind in 0..2 {
            let axes = std::mem::take(&mut self.rest[kind]);
            self.rest[kind] = arranged(axes, |axis| self.key(axis));
        }
        if self.rest[1].is_empty() && !self.pass.reduced.is_empty() {
            self.rest[1].push(single);
        } else if self.rest.iter().all(Vec::is_empty) {
            self.rest[0].push(single);
        }
    }

    /// Moves axes of one kind to the rows, until those have `wanted` points or must end.
    fn take_rows(&mut self, choice: &mut Choice, kind: usize, wanted: usize, most: usize) {
        for _ in 0..most.min(self.rest[kind].len()) {
            let ends = choice.rows.last().is_some_and(|last| {
                let in_window = last.strides[self.first_coordinate..].iter().any(|&s| s != 0);
                in_window || choice.blocks[0] < last.extent
            });
            let room = wanted / points(&choice.rows);
            if ends || room < 2 {
                return;
            }
            let axis = self.rest[kind].remove(0);
            choice.blocks[0] = block(axis.extent, room, LANES);
            choice.rows.push(axis);
        }
    }

    /// The points of a tile with these columns. One primitive that works on cached tensors in place
    /// has no buffer to keep in L1, so its tiles only cost bookkeeping.
    fn budget_along(&self, columns: &Axis) -> usize {
        let is_in_place = |(access, &stride): (&Access, &isize)| {
            access.dtype == held(access.dtype)
                && [0, access.dtype.size() as isize].contains(&stride)
                && access.lookups.is_empty()
        };
        let is_plain = self.pass.expression.len() <= 3
            && self.pass.plain.accesses().zip(&columns.strides).all(is_in_place);
        self.budget
            * if is_plain && !self.is_far && columns.extent >= GRAIN { UNBUFFERED } else { 1 }
    }

    fn choice(columns: Axis, wanted: usize, reduced: u8) -> Choice {
        let blocks = [1, block(columns.extent, wanted, GRAIN)];
        Choice { rows: Vec::new(), columns, blocks, reduced, crossed: false }
    }

    pub fn pointwise(&mut self, footprints: &[usize], machine: &Machine) -> Choice {
        let (axes, first) = (&self.rest[0], footprints.len());
        let looks_up = axes[0].strides[first..self.first_coordinate].iter().any(|&s| s != 0);
        // Indices that differ in every column are resolved a row at a time, so rows must be long.
        let long = axes.iter().position(|axis| axis.extent >= LANES).filter(|_| looks_up);
        let columns = self.rest[0].remove(long.unwrap_or(0));
        let nearer = |k: usize| {
            let along = self.distance(&columns, k);
            let axes = self.rest[0].iter().filter(|axis| self.distance(axis, k) < along);
            if along < usize::MAX - 1 { axes.count() } else { 0 }
        };
        let crossed = (0..first).filter(|&k| nearer(k) > 0).max_by_key(|&k| footprints[k]);
        let crossed = crossed.filter(|&k| footprints[k] * 8 >= footprints[0]);
        let Some((factor, count)) = crossed.map(|k| (k, nearer(k))) else {
            let budget = self.budget_along(&columns);
            let mut choice = Self::choice(columns, budget, 0);
            let wanted = budget / choice.blocks[1];
            self.take_rows(&mut choice, 0, wanted, usize::MAX);
            return choice;
        };

        // The rows follow the factor that crosses the target's order, and then the target again.
        let is_followed =
            (1..first).any(|k| nearer(k) == 0 && footprints[k] * 2 >= footprints[factor]);
        let is_skewed = self.rest[0].iter().any(|axis| axis.strides[0] % LINE as isize != 0);
        let [budget, run] =
            if self.is_far && (is_followed || is_skewed) { CROSSED_WIDE } else { CROSSED };
        let budget = budget.min(machine.l2 / 32).max(LANES);
        let mut axes = std::mem::take(&mut self.rest[0]);
        axes.sort_by_key(|axis| self.distance(axis, factor));
        self.rest[0] = axes;
        let mut choice = Self::choice(columns, budget, 0);
        let run = run.max(budget / choice.columns.extent.max(LANES * 2));
        self.take_rows(&mut choice, 0, run, count);
        let rows = points(&choice.rows) / choice.rows.last().map_or(1, |last| last.extent)
            * choice.blocks[0];
        choice.blocks[1] = block(
            choice.columns.extent,
            (budget / rows).min(self.budget / 2).max(LANES),
            LANES * 2,
        );
        let mut axes = std::mem::take(&mut self.rest[0]);
        axes.sort_by_key(|axis| self.key(axis));
        self.rest[0] = axes;
        let wanted = budget / choice.blocks[1];
        self.take_rows(&mut choice, 0, wanted, usize::MAX);
        Choice { crossed: true, ..choice }
    }

    pub fn reducing(&mut self, machine: &Machine) -> Choice {
        let [kept, reduced] = &self.rest;
        let count = points(reduced);
        let inner = kept.first().is_none_or(|axis| self.key(&reduced[0]) <= self.key(axis));
        let fastest = if inner { &reduced[0] } else { &kept[0] };
        // Vectors go across short rows, rather than along each.
        let long = kept.iter().position(|axis| axis.extent >= LANES);
        let long = long.filter(|_| fastest.extent < LANES && count < SHORT_ROW << u8::from(!inner));
        let reductions = self.pass.expression.iter().filter(|n| matches!(n.op, Op::Reduce(_)));
        let returns = reductions.count() > 1 || reduced[0].strides[0] != 0;
        // A row that is one tile keeps its values from one reduction to the next.
        let longest = LONGEST_ROW * self.budget;
        if inner && long.is_none() {
            let whole = returns && count <= longest.min(machine.l2 / 16);
            let budget =
                if whole { self.budget.max(count) } else { self.budget_along(&reduced[0]) };
            let next_is_reduced = reduced.get(1).is_some_and(|next| {
                whole || kept.first().is_none_or(|axis| self.key(next) < self.key(axis))
            });
            let bits = if next_is_reduced { ROW | COLUMN } else { COLUMN };
            let mut choice = Self::choice(self.rest[1].remove(0), budget, bits);
            let wanted = budget / choice.blocks[1];
            self.take_rows(&mut choice, next_is_reduced.into(), wanted, usize::MAX);
            return choice;
        }
        // A few rows go into the accumulators together.
        let depth = if count <= 4 * LANES && (returns || long.is_some()) {
            count
        } else {
            // In the cache runs may be shorter, which gives threads more groups and less to merge.
            count.min(DEPTH << u8::from(!self.is_far))
        };
        let budget = if returns {
            self.budget.max(count * LANES).min(longest)
        } else {
            // Rows at indices are prefetched only a tile ahead, so short tiles would wait for them.
            self.budget << u8::from(self.pass.lookups().next().is_some())
        };
        let columns = self.rest[0].remove(long.unwrap_or(0));
        let mut choice = Self::choice(columns, (budget / depth).max(LANES), ROW);
        let wanted = depth.max(budget / choice.blocks[1]);
        self.take_rows(&mut choice, 1, wanted, usize::MAX);
        choice
    }

    pub fn ragged(&mut self) -> Choice {
        let (entries, width) = (self.rest[1].remove(0), self.rest[0].remove(1));
        if width.extent == 1 {
            return Self::choice(entries, self.budget, COLUMN);
        }
        let mut choice = Self::choice(width, self.budget, ROW);
        choice.blocks[0] = (2 * self.budget / choice.blocks[1]).clamp(1, entries.extent);
        choice.rows.push(entries);
        choice
    }

    pub fn nest(
        mut self,
        choice: Choice,
        tracked: SmallVec<[usize; 4]>,
        footprints: SmallVec<[usize; 8]>,
    ) -> Nest {
        let Choice { mut rows, columns, blocks, reduced, crossed } = choice;
        let whole = [rows.last().map_or(1, |last| last.extent), columns.extent];
        let mut loops: [Vec<(_, Loop)>; 2] = Default::default();
        let scatters = self.pass.reduced.is_empty();
        let rest = std::mem::take(&mut self.rest);
        let mut enter = |axis: Axis, takes, is_reduced: bool, rank: u8| {
            let shares = is_reduced || (scatters && axis.strides[0] == 0);
            // The loop over a segment is there even if no segment can fill a tile.
            if axis.extent > 1 || (is_reduced && self.pass.segments.is_some()) {
                loops[usize::from(shares)].push(((rank, self.key(&axis)), Loop { axis, takes }));
            }
        };
        for (side, axis) in [(1, Some(&columns)), (0, rows.last())] {
            let Some(axis) = axis else { continue };
            let takes = |block| if side == 0 { [block, 0] } else { [0, block] };
            let (is_reduced, between) = (reduced >> side & 1 == 1, axis.blocks(blocks[side]));
            if crossed {
                // Tiles are walked a region at a time, in which both operands have long runs.
                let wanted = REGION_RUN.div_ceil(blocks[side]);
                let tiles = block(between.extent, wanted, 1);
                enter(between.with_extent(tiles), takes(blocks[side]), is_reduced, side as u8);
                enter(between.blocks(tiles), takes(blocks[side] * tiles), is_reduced, 2);
            } else {
                enter(between, takes(blocks[side]), is_reduced, 2);
            }
        }
        for (kind, axes) in rest.into_iter().enumerate() {
            axes.into_iter().for_each(|axis| enter(axis, [0; 2], kind == 1, 2));
        }
        if let Some(last) = rows.last_mut() {
            last.extent = blocks[0];
        }
        let [groups, sweep] = loops.map(|mut loops| {
            loops.sort_by_key(|each| each.0);
            loops.into_iter().map(|each| each.1).collect()
        });
        let columns = columns.with_extent(blocks[1]);
        Nest { rows, columns, whole, reduced, sweep, groups, tracked, footprints }
    }
}
