//! Chooses a pass's tile, and the loops around it.
//!
//! A tile's columns are a part of one axis. Its rows are the points of some others, of which only
//! the last may be cut. Where there is a reduction, the rows are all reduced or all kept.

mod choice;

use smallvec::SmallVec;
use stridebench_kernels::axes::{Axis, LINE, Runs, points};
use stridebench_kernels::{Access, Machine};

use crate::kernels::{LANES, blocks};
use crate::{Op, Pass, held};
use choice::Chooser;

/// What a value may vary with: a tile's rows, its columns, the loops between groups of tiles, and
/// those that sweep a group.
pub const ROW: u8 = 1;
pub const COLUMN: u8 = 2;
pub const GROUP: u8 = 4;
pub const SWEEP: u8 = 8;

/// The bytes of a value in a tile: a chain, or one primitive, keeps few values in L1. For other
/// expressions it is half as many. From sweeps on Zen 5.
const TILE: usize = 8 << 10;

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
        let bytes = TILE >> u8::from(pass.expression.len() > 3 && blocks(machine.level).is_none());
        let budget = bytes.min(machine.l2 / 8) / size;
        let is_far = machine.outgrows_cache(footprints.iter().sum());
        let first_coordinate = footprints.len() + pass.lookups().count();
        let mut chooser =
            Chooser { pass, rest, lead, budget: budget.max(LANES), is_far, first_coordinate };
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
