//! Chooses a pass's tile, and the loops around it.
//!
//! A tile's columns are a part of one axis. Its rows are the points of some others, of which only
//! the last may be cut. Where there is a reduction, the rows are all reduced or all kept.

use smallvec::SmallVec;
use stridebench_kernels::axes::{Axis, LINE, Runs, arranged, points};
use stridebench_kernels::{Access, Machine};

use crate::kernels::LANES;
use crate::{Op, Pass, held};

/// What a value may vary with: a tile's rows, its columns, the loops between groups of tiles, and
/// those that sweep a group.
pub const ROW: u8 = 1;
pub const COLUMN: u8 = 2;
pub const GROUP: u8 = 4;
pub const SWEEP: u8 = 8;

/// Tiles are cut at multiples of this, so that even single bytes keep to whole lines.
const GRAIN: usize = 64;
/// The bytes of a value in a tile, so that half a dozen stay in L1 beside the operands' lines.
const TILE: usize = 4 << 10;
/// The same for an expression of one primitive, which keeps few values.
const PLAIN_TILE: usize = 8 << 10;
/// The points of a tile that crosses a factor's order, and the run that it gives that factor.
const CROSSED_POINTS: usize = 2048;
const CROSSED_RUN: usize = 32;
/// The points along each side of a region of such tiles: a page, all that the hardware follows.
const REGION_RUN: usize = 1024;
/// A reduced row shorter than this is not worth a vector of its own.
const SHORT_ROW: usize = 16;
/// A row that is used again is one tile, up to this many times a tile's usual size.
const LONGEST_ROW: usize = 8;
/// Rows that go into the accumulators together at least, in a tile this many times the usual.
const DEPTH: usize = 4;
const TALL: usize = 2;

pub struct Loop {
    /// A step is a block of the pass's axis.
    pub axis: Axis,
    /// What a step takes of the rows' last axis, and of the columns' axis.
    pub takes: [usize; 2],
}

/// The strides of its axes are those of the target, the factors, the lookups and the coordinates.
pub struct Nest {
    /// The axes of the rows, fastest first, and of the columns, as long as in a whole tile.
    pub rows: Vec<Axis>,
    pub columns: Axis,
    /// The extents of the rows' last axis and of the columns' axis in the pass.
    pub whole: [usize; 2],
    /// The bits of [`ROW`] and [`COLUMN`] that are reduced.
    pub reduced: u8,
    /// Loops between tiles that share elements of the target, fastest first.
    pub sweep: Vec<Loop>,
    /// Loops between tiles that share none.
    pub groups: Vec<Loop>,
    /// The axes of the pass whose coordinates are followed.
    pub tracked: SmallVec<[usize; 4]>,
    /// The bytes of cache that the target and each factor take.
    pub footprints: SmallVec<[usize; 8]>,
}

/// The axes that are not yet in the tile: those that are kept, and those that are reduced.
struct Chooser<'a> {
    pass: &'a Pass,
    rest: [Vec<Axis>; 2],
    /// The access whose order the loops follow.
    lead: usize,
    /// The points of a tile.
    budget: usize,
    first_coordinate: usize,
}

/// The axes of a tile at their whole extents, with the extent in the tile of the last of the rows'.
struct Choice {
    rows: Vec<Axis>,
    columns: Axis,
    blocks: [usize; 2],
    reduced: u8,
    crossed: bool,
}

impl Nest {
    pub fn new(pass: &Pass, machine: &Machine) -> Self {
        let mut tracked: SmallVec<[usize; 4]> = pass.segments.iter().map(|_| 0).collect();
        for window in pass.all_windows() {
            if !tracked.contains(&window.axis) {
                tracked.push(window.axis);
            }
        }
        let mut rest = [Vec::new(), Vec::new()];
        for (k, &extent) in pass.plain.shape.iter().enumerate() {
            let own = pass.plain.accesses().map(|a| a.strides[k] * a.dtype.size() as isize);
            let indices = pass.lookups().map(|(_, l)| l.strides[k] * l.dtype.size() as isize);
            let coordinates = tracked.iter().map(|&axis| isize::from(axis == k));
            let axis = Axis::new(extent, own.chain(indices).chain(coordinates));
            rest[usize::from(pass.reduced.contains(&k))].push(axis);
        }
        let footprints: SmallVec<[_; 8]> =
            pass.plain.accesses().map(|a| footprint(pass, a)).collect();
        let largest = (0..footprints.len()).rev().max_by_key(|&k| footprints[k]);
        let lead = largest.filter(|_| !pass.reduced.is_empty()).unwrap_or(0);
        let widest =
            pass.expression.iter().filter(|node| !matches!(node.op, Op::Constant(_) | Op::Count));
        let size = widest.map(|node| held(node.dtype).size()).max().unwrap_or(4);
        let bytes = if pass.expression.len() <= 3 { PLAIN_TILE } else { TILE };
        let budget = bytes.min(machine.l2 / 8) / size;
        let first_coordinate = footprints.len() + pass.lookups().count();
        let mut chooser = Chooser { pass, rest, lead, budget: budget.max(LANES), first_coordinate };
        let single = Axis::new(1, (0..first_coordinate + tracked.len()).map(|_| 0));
        let choice = match pass.segments {
            Some(_) => chooser.ragged(),
            None => {
                chooser.arrange(single);
                if chooser.rest[1].is_empty() {
                    chooser.pointwise(&footprints, machine)
                } else {
                    chooser.reducing(machine)
                }
            }
        };
        chooser.nest(choice, tracked, footprints)
    }

    /// The rows and the columns of a whole tile.
    pub fn extents(&self) -> [usize; 2] {
        [points(&self.rows), self.columns.extent]
    }

    /// The rows that one step along the rows' last axis takes.
    pub fn inner_rows(&self) -> usize {
        points(&self.rows[..self.rows.len().saturating_sub(1)])
    }

    /// What moves the address or coordinate with this position among the strides.
    pub fn variation(&self, stride: usize) -> u8 {
        let moves = |axis: &Axis| axis.strides[stride] != 0;
        let any = |loops: &[Loop]| u8::from(loops.iter().any(|each| moves(&each.axis)));
        (u8::from(self.rows.iter().any(moves)) * ROW)
            | (u8::from(moves(&self.columns)) * COLUMN)
            | (any(&self.groups) * GROUP)
            | (any(&self.sweep) * SWEEP)
    }
}

fn footprint(pass: &Pass, access: &Access) -> usize {
    let (shape, size) = (&pass.plain.shape, access.dtype.size());
    let own = shape.iter().copied().zip(access.strides.iter().copied());
    let axes = own.chain(access.lookups.iter().flat_map(|lookup| lookup.digits.iter().copied()));
    let runs = Runs::along(axes.map(|(n, stride)| (n, stride.abs() * size as isize)), size);
    runs.footprint().min(shape.iter().product::<usize>().saturating_mul(LINE))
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

    fn arrange(&mut self, single: Axis) {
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

    fn choice(columns: Axis, wanted: usize, reduced: u8) -> Choice {
        let blocks = [1, block(columns.extent, wanted, GRAIN)];
        Choice { rows: Vec::new(), columns, blocks, reduced, crossed: false }
    }

    fn pointwise(&mut self, footprints: &[usize], machine: &Machine) -> Choice {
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
            let mut choice = Self::choice(columns, self.budget, 0);
            let wanted = self.budget / choice.blocks[1];
            self.take_rows(&mut choice, 0, wanted, usize::MAX);
            return choice;
        };

        // The rows follow the factor that crosses the target's order, and then the target again.
        let budget = CROSSED_POINTS.min(machine.l2 / 32).max(LANES);
        let mut axes = std::mem::take(&mut self.rest[0]);
        axes.sort_by_key(|axis| self.distance(axis, factor));
        self.rest[0] = axes;
        let mut choice = Self::choice(columns, budget, 0);
        let run = CROSSED_RUN.max(budget / choice.columns.extent.max(LANES * 2));
        self.take_rows(&mut choice, 0, run, count);
        let rows = points(&choice.rows) / choice.rows.last().map_or(1, |last| last.extent)
            * choice.blocks[0];
        choice.blocks[1] = block(choice.columns.extent, (budget / rows).max(LANES), LANES * 2);
        let mut axes = std::mem::take(&mut self.rest[0]);
        axes.sort_by_key(|axis| self.key(axis));
        self.rest[0] = axes;
        let wanted = budget / choice.blocks[1];
        self.take_rows(&mut choice, 0, wanted, usize::MAX);
        Choice { crossed: true, ..choice }
    }

    fn reducing(&mut self, machine: &Machine) -> Choice {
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
            let budget = if whole { self.budget.max(count) } else { self.budget };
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
            count.min(DEPTH)
        };
        let budget =
            if returns { self.budget.max(count * LANES).min(longest) } else { self.budget * TALL };
        let columns = self.rest[0].remove(long.unwrap_or(0));
        let mut choice = Self::choice(columns, (budget / depth).max(LANES), ROW);
        let wanted = depth.max(budget / choice.blocks[1]);
        self.take_rows(&mut choice, 1, wanted, usize::MAX);
        choice
    }

    fn ragged(&mut self) -> Choice {
        let (entries, width) = (self.rest[1].remove(0), self.rest[0].remove(1));
        if width.extent == 1 {
            return Self::choice(entries, self.budget, COLUMN);
        }
        let mut choice = Self::choice(width, self.budget, ROW);
        choice.blocks[0] = (4 * self.budget / choice.blocks[1]).clamp(1, entries.extent);
        choice.rows.push(entries);
        choice
    }

    fn nest(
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
                enter(between.with_extent(tiles), takes(blocks[side]), is_reduced, side as u8 ^ 1);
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
