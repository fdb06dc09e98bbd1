//! The engine for passes that only store: products, copies and fills, on any layout.
//!
//! The iteration space is cut into tiles, boxes in which every operand has long runs of memory.
//! A tile is computed as rows along the target's fastest axes. An operand that is neither
//! contiguous nor constant along those rows is first packed into scratch memory, and stays there
//! for as long as the tiles that follow use the same part of it.

mod blocking;
mod run;

use crate::axes::{Axis, LINE, Runs, arranged, offsets, points};
use crate::formula::Spec;
use crate::pack::Mover;
use crate::pass::Origin;
use crate::{Flip, Machine, Pass};
use blocking::{Blocking, Role};

pub struct Plan {
    spec: Spec,
    origins: [Origin; 3],
    flips: [Flip; 3],
    roles: [Role; 3],
    /// The axes between tiles, fastest first. A fourth stride counts at an axis's last step
    /// alone: the bit of `tiles`' index that says that it is a shorter one.
    grid: Vec<Axis>,
    /// One for each combination of whole and shorter steps.
    tiles: Vec<Tile>,
    /// Where each packed operand starts in scratch memory, and last where they end.
    scratch: [usize; 4],
    stream: bool,
    traffic: usize,
}

struct Tile {
    row_bytes: usize,
    /// Each operand's offset for each row, in its own memory or in scratch memory.
    rows: [Vec<isize>; 3],
    movers: [Option<Mover>; 3],
    /// Each operand's runs of memory and their length, if it is worth prefetching.
    runs: [Option<(Vec<isize>, usize)>; 3],
}

impl Plan {
    pub fn new(pass: &Pass, machine: &Machine) -> Self {
        let spec = Spec::of(pass, machine.level);
        let size = spec.dtype.size();
        let axes = axes_of(pass, size);
        let flip = |k| pass.accesses().nth(k).map_or(Flip::default(), |access| access.flip);
        let flips = [0, 1, 2].map(flip);
        let footprints = [0, 1, 2].map(|k| Runs::of(&axes, k, size).footprint());
        let footprint: usize = footprints.iter().sum();
        let blocking = Blocking::new(&axes, size, flips.map(Flip::any), footprints, machine);

        let roles = blocking.roles;
        let stream = machine.outgrows_cache(footprint) && roles[0] == Role::Contiguous;
        let fetch = [0, 1, 2].map(|k| {
            let far =
                footprint > crate::knob("FAR", machine.l2 * 2) && footprints[k] > machine.l2 / 4;
            far && !(k == 0 && stream)
                && crate::knob("FETCH", 7) >> k & 1 == 1
                && (roles.contains(&Role::Packed) || crate::knob("FETCHPLAIN", 1) == 1)
        });

        let (grid, ragged) = grid(&axes, &blocking);
        let mut scratch = [0; 4];
        let tiles = (0..1 << ragged.len())
            .map(|variant| {
                let mut blocks = blocking.blocks.clone();
                for (bit, &k) in ragged.iter().enumerate() {
                    if variant >> bit & 1 == 1 {
                        blocks[k] = axes[k].extent % blocks[k];
                    }
                }
                let tile: Vec<_> = axes.iter().zip(blocks).map(|(a, n)| a.with_extent(n)).collect();
                let (tile, packed) = Tile::new(&tile, &blocking, spec, fetch);
                if variant == 0 {
                    (0..3).for_each(|k| scratch[k + 1] = scratch[k] + packed[k]);
                }
                tile
            })
            .collect();
        let traffic = points(&axes) * size * (1 + pass.factors.len());
        Self {
            spec,
            origins: Origin::of(pass),
            flips,
            roles,
            grid,
            tiles,
            scratch,
            stream,
            traffic,
        }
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

/// The axes between tiles, and which of `axes` end in a shorter tile.
fn grid(axes: &[Axis], blocking: &Blocking) -> (Vec<Axis>, Vec<usize>) {
    let (mut grid, mut ragged) = (Vec::new(), Vec::new());
    for (k, (axis, &block)) in axes.iter().zip(&blocking.blocks).enumerate() {
        let mut between = axis.blocks(block);
        let short = !axis.extent.is_multiple_of(block);
        between.strides.push(isize::from(short) << ragged.len());
        ragged.extend(short.then_some(k));
        grid.extend((between.extent > 1).then_some(between));
    }
    if let Some(reused) = blocking.reused {
        grid.sort_by_key(|axis| axis.strides[reused] != 0);
    }
    (grid, ragged)
}

impl Tile {
    /// The tile, and the scratch bytes of each operand.
    fn new(axes: &[Axis], blocking: &Blocking, spec: Spec, fetch: [bool; 3]) -> (Self, [usize; 3]) {
        let size = spec.dtype.size();
        let (along, across) = axes.split_at(blocking.row_axes);
        let mut tile = Self {
            row_bytes: points(along) * size,
            rows: [0, 1, 2].map(|k| offsets(across, k)),
            movers: [None, None, None],
            runs: [0, 1, 2].map(|k| {
                let runs = fetch[k].then(|| Runs::of(axes, k, size))?;
                Some((offsets(&runs.between, 0), runs.bytes))
            }),
        };
        let mut packed = [0; 3];
        for k in (0..3).filter(|&k| blocking.roles[k] == Role::Packed) {
            let mut step = size;
            let mut moves = Vec::new();
            for (position, axis) in axes.iter().enumerate() {
                let repeats = position >= along.len() && axis.strides[k] == 0;
                moves.push(Axis::new(
                    axis.extent,
                    [if repeats { 0 } else { step as isize }, axis.strides[k]],
                ));
                step *= if repeats { 1 } else { axis.extent };
                if position + 1 == along.len() {
                    // An odd number of lines spreads a column of rows over all the cache's sets.
                    step = (step.div_ceil(LINE) | 1) * LINE;
                }
            }
            packed[k] = step;
            tile.rows[k] = offsets(&moves[along.len()..], 0);
            moves.retain(|axis| axis.strides[0] != 0);
            if k == 0 {
                moves.iter_mut().for_each(|axis| axis.strides.reverse());
            }
            tile.movers[k] = Some(Mover::new(moves, size, spec.level));
        }
        (tile, packed)
    }
}
