//! The engine for passes that only store: products, copies and fills, on any layout.
//!
//! The work is cut into *tiles*, boxes that fit in L1 if they can. A tile is computed as rows along the
//! target's fastest axes. An operand that is neither contiguous nor constant along those rows is
//! first packed into scratch memory, and stays there while the tiles that follow use the same part.
//!
//! A tile is too small to give every operand long runs of memory, so tiles are walked a *region*
//! at a time, a larger box that does. Each thread gets an equal run of that walk.

mod blocking;
mod crossing;
mod direct;
mod run;
mod shape;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::axes::{Axis, LINE, Runs, arranged, each, offsets, points};
use crate::formula::Spec;
use crate::pack::Mover;
use crate::pass::Origin;
use crate::{DType, Flip, Level, Machine, Pass, Slots};
use blocking::{Method, Operands, Role};
use crossing::Crossing;
use shape::{Grid, cut};

/// A small pass is planned for the run after this many. One that is seen only once or twice, as
/// when lengths keep changing, never repays it.
const DIRECT_RUNS: u32 = 2;

pub struct Plan {
    work: Work,
    machine: Machine,
    tiling: OnceLock<Box<Tiling>>,
    /// The runs without a tiling so far, unless it would not help.
    runs: Option<AtomicU32>,
}

/// A pass, as this engine sees it.
struct Work {
    spec: Spec,
    origins: [Origin; 3],
    flips: [Flip; 3],
    axes: Vec<Axis>,
}

struct Tiling {
    spec: Spec,
    origins: [Origin; 3],
    flips: [Flip; 3],
    grid: Grid,
    /// The tiles of a region, for each of the grid's shapes.
    regions: Vec<Vec<Stop>>,
    /// One for each shape. The first is the largest.
    tiles: Vec<Tile>,
    stream: bool,
    /// Whether a row is continued in memory by its twin in the next tile, not by the next row.
    side_by_side: bool,
    /// The operands to prefetch.
    fetch: [bool; 3],
    /// Those of them that the row kernel reads in place.
    fetch_rows: [bool; 3],
    /// Whether several threads do better to neither stream nor prefetch.
    cached_if_shared: bool,
    /// Whether they then fetch a few lines ahead in each row.
    fetch_near: bool,
    /// What computes rows that are not streamed.
    cached_level: Level,
    traffic: usize,
}

struct Stop {
    offsets: [isize; 3],
    tile: usize,
}

struct Tile {
    kernel: Kernel,
    /// Each operand's offset for each row, in its own memory or in scratch memory.
    rows: [Vec<isize>; 3],
    /// The scratch bytes of each operand.
    packed: [usize; 3],
}

enum Kernel {
    Rows { bytes: usize, splat: [bool; 2], movers: Box<[Option<Mover>; 3]> },
    Strided(Axis),
    Crossing(Crossing),
}

impl Plan {
    pub fn new(pass: &Pass, machine: &Machine) -> Self {
        let spec = Spec::of(pass, machine.level);
        let flips = each(|k| pass.accesses().nth(k).map_or(Flip::default(), |access| access.flip));
        let axes = axes_of(pass, spec.dtype.size());
        let work = Work { spec, origins: Origin::of(pass), flips, axes };
        let tiling = match work.is_small() {
            true => OnceLock::new(),
            false => Box::new(Tiling::new(&work, machine)).into(),
        };
        let runs = (!work.is_one_row()).then(AtomicU32::default);
        Self { work, machine: *machine, tiling, runs }
    }

    /// # Safety
    /// As [`crate::Plan::run`].
    pub unsafe fn run(&self, slots: Slots) {
        // Only one caller makes the tiling, and no other waits for it.
        let is_due = |runs: &AtomicU32| runs.fetch_add(1, Relaxed) == DIRECT_RUNS;
        if self.tiling.get().is_none() && self.runs.as_ref().is_some_and(is_due) {
            _ = self.tiling.set(Box::new(Tiling::new(&self.work, &self.machine)));
        }
        // SAFETY: the caller's promise.
        unsafe {
            match self.tiling.get() {
                Some(tiling) => tiling.run(slots),
                None => self.work.run(slots),
            }
        }
    }
}

impl Work {
    fn traffic(&self) -> usize {
        points(&self.axes) * self.spec.dtype.size() * (2 + usize::from(self.spec.product))
    }
}

impl Tiling {
    fn new(work: &Work, machine: &Machine) -> Self {
        let &Work { spec, origins, flips, ref axes } = work;
        let size = spec.dtype.size();
        let footprints = each(|k| Runs::of(axes, k, size).footprint());
        let footprint: usize = footprints.iter().sum();
        let (far, flipped) = (machine.outgrows_cache(footprint), flips.map(Flip::any));
        let blocking = Operands { axes, size, flipped, footprints, far }.blocking(machine);

        let grid = Grid::new(axes, &blocking.region, blocking.reused);
        let (mut tiles, mut known) = (Vec::new(), Vec::new());
        let mut steps_of = |region: &Vec<Axis>| {
            let inner = Grid::new(region, &blocking.tile, blocking.reused);
            let numbers: Vec<usize> = (inner.shapes.iter())
                .map(|shape| {
                    known.iter().position(|other| other == shape).unwrap_or_else(|| {
                        known.push(shape.clone());
                        tiles.push(Tile::new(shape, blocking.method, spec));
                        tiles.len() - 1
                    })
                })
                .collect();
            let places = (0..inner.len()).map(|index| inner.locate(index));
            places.map(|(offsets, shape)| Stop { offsets, tile: numbers[shape] }).collect()
        };
        let regions = grid.shapes.iter().map(&mut steps_of).collect();

        let mut plan = Self {
            spec,
            origins,
            flips,
            grid,
            regions,
            tiles,
            stream: false,
            side_by_side: false,
            fetch: [false; 3],
            fetch_rows: [false; 3],
            cached_if_shared: !blocking.crossed && !machine.outgrows_caches(footprint),
            fetch_near: machine.has_distant_llc(),
            cached_level: spec.level,
            traffic: work.traffic() * (1 + usize::from(blocking.crossed)),
        };
        if let Method::Rows { axes: count, roles } = blocking.method {
            let tile = cut(axes, &blocking.tile);
            let run = |axes: &[Axis], k| Runs::of(axes, k, size);
            let row_bytes = points(&tile[..count]) * size;
            // The partial lines beside gaps go through the cache, so they must be few.
            let dense = |k: &usize| axes[*k].strides[0] as usize == points(&axes[..*k]) * size;
            let unbroken = points(&axes[..(0..axes.len()).take_while(dense).count()]) * size;
            let in_lines = unbroken >= 8 * LINE || unbroken.is_multiple_of(LINE);
            plan.stream = far && roles[0] == Role::Contiguous && in_lines;
            plan.side_by_side = run(&tile, 0).bytes == row_bytes;

            // In a nearly full L3, long rows were up to 9% quicker on Zen 5 in 256-bit vectors.
            let plain =
                matches!(spec.dtype, DType::F32 | DType::F64) && !roles.contains(&Role::Packed);
            if plain && row_bytes >= blocking::LONG_ROW && footprint > machine.llc / 2 {
                plan.cached_level = spec.level.narrowed();
            }

            let large = each(|k| roles[k] != Role::Splat && footprints[k] > machine.l2 / 4);
            // The hardware does better alone on two whole streams, and on any in-order walk in L3.
            let streams = (1..3).all(|k| {
                large[k]
                    && footprints[k] >= footprints[0]
                    && roles[k] == Role::Contiguous
                    && run(&tile, k).count == 1
            });
            let helps = if far {
                !(streams && plan.stream)
            } else {
                blocking.crossed && footprint > 2 * machine.l2
            };
            // Of a streamed target, only the ends of rows that nothing continues need fetching.
            let continued = plan.stream && run(&plan.grid.shapes[0], 0).bytes > row_bytes;
            plan.fetch = each(|k| helps && large[k] && !(k == 0 && continued));
            plan.fetch_rows = each(|k| plan.fetch[k] && roles[k] == Role::Contiguous);
        }
        plan
    }
}

/// The fused axes, fastest in the target first. A missing second factor has stride 0.
fn axes_of(pass: &Pass, size: usize) -> Vec<Axis> {
    let axes = pass.shape.iter().enumerate().map(|(axis, &extent)| {
        let stride = |k| pass.accesses().nth(k).map_or(0, |a| a.strides[axis] * size as isize);
        Axis::new(extent, [0, 1, 2].map(stride))
    });
    let mut axes = arranged(axes.collect(), |axis| axis.strides[0]);
    if axes.is_empty() {
        axes.push(Axis::new(1, [size as isize, 0, 0]));
    }
    axes
}

impl Tile {
    fn new(axes: &[Axis], method: Method, spec: Spec) -> Self {
        let size = spec.dtype.size();
        let tile = |kernel, across: &[Axis]| Self {
            kernel,
            rows: each(|k| offsets(across, k)),
            packed: [0; 3],
        };
        let (count, roles) = match method {
            Method::Rows { axes, roles } => (axes, roles),
            Method::Strided => return tile(Kernel::Strided(axes[0].clone()), &axes[1..]),
            Method::Crossing { across } => {
                let (along, mut rest) = (axes[0].clone(), axes[1..].to_vec());
                let crossed = [1, 2].map(|k| ![0, size as isize].contains(&along.strides[k]));
                let across = rest.remove(across - 1);
                return tile(Kernel::Crossing(Crossing { along, across, crossed }), &rest);
            }
        };
        let (mut rows, mut packed) = (each(|k| offsets(&axes[count..], k)), [0; 3]);
        let movers = each(|k| {
            (roles[k] == Role::Packed).then(|| {
                let mut moves;
                (moves, packed[k]) = packing(axes, count, k, size);
                rows[k] = offsets(&moves[count..], 0);
                moves.retain(|axis| axis.strides[0] != 0);
                if k == 0 {
                    moves.iter_mut().for_each(|axis| axis.strides.reverse());
                }
                Mover::new(moves, size, spec.level)
            })
        });
        let (bytes, splat) =
            (points(&axes[..count]) * size, [1, 2].map(|k| roles[k] == Role::Splat));
        Self { kernel: Kernel::Rows { bytes, splat, movers: Box::new(movers) }, rows, packed }
    }
}

/// A tile's axes with an operand's stride in scratch memory and then its own, and its bytes there.
/// The first `count` axes make a row. Rows that only repeat another take no room.
fn packing(axes: &[Axis], count: usize, operand: usize, size: usize) -> (Vec<Axis>, usize) {
    let (mut moves, mut step) = (Vec::new(), size);
    for (position, axis) in axes.iter().enumerate() {
        let repeats = position >= count && axis.strides[operand] == 0;
        moves.push(Axis::new(
            axis.extent,
            [if repeats { 0 } else { step as isize }, axis.strides[operand]],
        ));
        step *= if repeats { 1 } else { axis.extent };
        if position + 1 == count {
            // An odd number of lines spreads a column of rows over all the cache's sets.
            step = (step.div_ceil(LINE) | 1) * LINE;
        }
    }
    (moves, step)
}
