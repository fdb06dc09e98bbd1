//! Chooses the shapes of regions and tiles, and how a tile is computed.
//!
//! The sizes come from sweeps over transposes, high ranks and random layouts on Zen 5.

use super::shape::{Blocks, Shape, cut};
use crate::Machine;
use crate::axes::{Axis, LINE, Runs, each, points};

/// A tile in the target's order: with its factors' parts, it fills L1.
const TILE: usize = 16 << 10;
/// With nothing to pack or to prefetch, tiles only cost bookkeeping, so they are larger.
const PLAIN_TILE: usize = 64 << 10;
/// A tile across the target's order is smaller, so that its reads overlap the last one's writes.
const CROSSED_TILE: usize = 8 << 10;
/// In such a tile the target's runs are at most this, and four times a crossed factor's.
const CROSSED_RUN: usize = 1 << 10;
/// The runs that a region gives its operands if it can: a page, all that the hardware follows.
const REGION_RUN: usize = 4 << 10;
/// Regions that a pass is cut into at least, so that its tiles are enough for even shares.
const REGIONS: usize = 32;
/// A row takes in more axes up to this, if no operand's role changes by it.
pub const LONG_ROW: usize = 2 << 10;
/// Below this, a row takes in more axes whatever it then has to pack, if it packs already.
const PACKED_ROW: usize = 4 * LINE;
/// Fewer elements than this do not repay a scalar loop.
const SCALAR_ROW: usize = 8;

/// How the row kernel reaches an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Contiguous,
    Splat,
    Packed,
}

#[derive(Clone, Copy, Debug)]
pub enum Method {
    /// Vectors along rows, which are made of this many of the fastest axes.
    Rows { axes: usize, roles: [Role; 3] },
    /// An element at a time along the fastest axis, for wide elements with steps between them.
    Strided,
    /// Register transposes between the fastest axis and this one.
    Crossing { across: usize },
}

#[derive(Debug)]
pub struct Blocking {
    /// A tile's extent on each axis.
    pub tile: Blocks,
    /// A region's extent on each axis: whole tiles, or the whole axis.
    pub region: Blocks,
    pub method: Method,
    /// Whether tiles cut across the target's order, for a factor that has another.
    pub crossed: bool,
    /// The factor whose broadcast axes are walked first, so that it is loaded only once.
    pub reused: Option<usize>,
}

/// The operands of a pass. Its axes are fastest in the target first.
pub struct Operands<'a> {
    pub axes: &'a [Axis],
    pub size: usize,
    pub flipped: [bool; 3],
    pub footprints: [usize; 3],
    /// Whether they outgrow the cache together.
    pub far: bool,
}

impl Operands<'_> {
    pub fn blocking(&self, machine: &Machine) -> Blocking {
        let &Self { axes, size, footprints, .. } = self;
        let share = points(axes) * size / REGIONS;
        let (tile, method, crossed) = self.tile(share, machine);

        let budget = share.min(2 * machine.l2);
        let runs = |run| each(|k| if footprints[k] > machine.l2 / 4 { run } else { 0 });
        let region = Shape::of_tiles(axes, size, &tile).fitted(budget, REGION_RUN, runs);
        let region = region.filled(budget.min(machine.l2 / 8)).blocks;
        let region =
            (0..axes.len()).map(|k| region[k].next_multiple_of(tile[k]).min(axes[k].extent));

        let packed =
            |k: usize| matches!(method, Method::Rows { roles, .. } if roles[k] == Role::Packed);
        let costly = |&k: &usize| packed(k) || footprints[k] > machine.llc / 4;
        let broadcast =
            |&k: &usize| axes.iter().zip(&tile).any(|(a, &n)| a.strides[k] == 0 && a.extent > n);
        let reused = (1..3).filter(costly).filter(broadcast).max_by_key(|&k| footprints[k]);
        Blocking { region: region.collect(), tile, method, crossed, reused }
    }

    fn tile(&self, share: usize, machine: &Machine) -> (Blocks, Method, bool) {
        let (point, size) = (Shape::point(self.axes, self.size), self.size);
        let in_order = |budget: usize| point.clone().filled(budget.min(machine.l2 / 2));
        let tile = in_order(TILE);
        let packed = self.rows(&tile.blocks).1.map(|role| role == Role::Packed);
        // Such a tile would use too little of each of a crossed factor's lines.
        let crossed = each(|k| {
            k > 0
                && packed[k]
                && tile.clone().widened(k, (2 * LINE).max(16 * size)).blocks != tile.blocks
        });
        let reused = each(|k| self.axes.iter().any(|axis| axis.strides[k] == 0));

        if let Some(across) = self.crossing().filter(|_| (0..3).all(|k| !(packed[k] && reused[k])))
        {
            let budget = share.clamp(TILE, machine.l2.max(TILE));
            let runs = |run| each(|k| if k == 0 || packed[k] { run } else { 0 });
            return (
                point.fitted(budget, REGION_RUN, runs).filled(budget).blocks,
                Method::Crossing { across },
                true,
            );
        }
        if self.is_stepped() && (0..3).all(|k| !(packed[k] && (crossed[k] || reused[k]))) {
            return (tile.blocks, Method::Strided, false);
        }
        // From memory, only a target without gaps and factors that stay in L2 need no prefetching.
        let fetched = self.footprints[0] > points(self.axes) * size
            || self.footprints[1..].iter().any(|&bytes| bytes > machine.l2 / 4);
        let tile = if crossed.contains(&true) {
            self.crossed_tile(crossed, machine)
        } else if packed.contains(&true) || (self.far && fetched) {
            tile
        } else {
            in_order(share.clamp(TILE, PLAIN_TILE))
        };
        let (axes, roles) = self.rows(&tile.blocks);
        (tile.blocks, Method::Rows { axes, roles }, crossed.contains(&true))
    }

    fn crossed_tile(&self, crossed: [bool; 3], machine: &Machine) -> Shape<'_> {
        let runs = |run: usize| {
            each(|k| if k == 0 { run } else { usize::from(crossed[k]) * (run / 4).max(LINE) })
        };
        let fitted = |budget, run| Shape::point(self.axes, self.size).fitted(budget, run, runs);
        let budget = CROSSED_TILE.max(1024 * self.size).min(machine.l2 / 2);
        let small = fitted(budget, CROSSED_RUN).filled(budget);
        // Short axes may leave so small a tile with scraps of lines. One in L2 is then the better.
        let run = |k| Runs::of(&cut(self.axes, &small.blocks), k, self.size).bytes;
        let scraps = (1..3).any(|k| crossed[k] && run(k) != LINE && run(k) < 2 * LINE);
        if scraps || run(0) < 6 * LINE { fitted(machine.l2 / 4, 2 * CROSSED_RUN) } else { small }
    }

    /// The axis along which all the factors that do not follow the target are contiguous, if it
    /// and the target's fastest fill most of their lines.
    fn crossing(&self) -> Option<usize> {
        let (first, size) = (&self.axes[0], self.size as isize);
        let crossed: Vec<_> = (1..3).filter(|&k| ![0, size].contains(&first.strides[k])).collect();
        let fills = |axis: &Axis| {
            let bytes = axis.extent * self.size;
            bytes * 4 >= bytes.next_multiple_of(LINE) * 3
        };
        if self.far
            || self.flipped.contains(&true)
            || crossed.is_empty()
            || first.strides[0] != size
            || !fills(first)
        {
            return None;
        }
        self.axes
            .iter()
            .position(|axis| fills(axis) && crossed.iter().all(|&k| axis.strides[k] == size))
    }

    /// Whether an operand's own fastest axis is the target's, with steps, and packing it would
    /// move too few elements at a time to pay.
    fn is_stepped(&self) -> bool {
        let first = &self.axes[0];
        let fastest = |k: usize| {
            self.axes.iter().all(|a| a.strides[k] == 0 || a.strides[k] >= first.strides[k])
        };
        // Masked stores that miss the cache are slow, so for a target that holds sooner.
        self.size >= if first.strides[0] == self.size as isize { 8 } else { 4 }
            && first.extent >= SCALAR_ROW
            && (0..3).any(|k| first.strides[k] > self.size as isize && fastest(k))
    }

    /// How many axes of a tile make up a row, and the roles that follow from that.
    fn rows(&self, tile: &[usize]) -> (usize, [Role; 3]) {
        let axes = self.axes;
        let roles = |count: usize| each(|k| self.role(&axes[..count], k));
        let is_enough = |&count: &usize| {
            let now = roles(count);
            let repeats = (0..3).any(|k| now[k] == Role::Packed && axes[count].strides[k] == 0);
            let enough = match (roles(count + 1) == now && !repeats, now.contains(&Role::Packed)) {
                (true, _) => LONG_ROW,
                (false, true) => PACKED_ROW,
                // Shorter rows than this are better packed. Streamed ones also have ends to join.
                (false, false) => LINE << u8::from(self.far),
            };
            tile[count - 1] < axes[count - 1].extent
                || tile[count] == 1
                || points(&axes[..count]) * self.size >= enough
        };
        let count = (1..axes.len()).find(is_enough).unwrap_or(axes.len());
        (count, roles(count))
    }

    fn role(&self, row: &[Axis], operand: usize) -> Role {
        let dense = |k: usize| row[k].strides[operand] == (points(&row[..k]) * self.size) as isize;
        if self.flipped[operand] {
            Role::Packed
        } else if (0..row.len()).all(dense) {
            Role::Contiguous
        } else if row.iter().all(|axis| axis.strides[operand] == 0) {
            Role::Splat
        } else {
            Role::Packed
        }
    }
}
