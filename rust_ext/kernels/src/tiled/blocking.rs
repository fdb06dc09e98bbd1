//! Chooses a tile's shape, its rows, and the operands to pack.

use crate::Machine;
use crate::axes::{Axis, LINE, points};
use crate::knob;

/// How the row kernel reaches an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Contiguous,
    Splat,
    Packed,
}

#[derive(Debug)]
pub struct Blocking {
    /// The tile's extent on each axis.
    pub blocks: Vec<usize>,
    /// How many of the fastest axes make up a row.
    pub row_axes: usize,
    pub roles: [Role; 3],
    /// The factor whose broadcast axes the tiles walk first, so that it is loaded only once.
    pub reused: Option<usize>,
}

impl Blocking {
    pub fn new(
        axes: &[Axis],
        size: usize,
        flipped: [bool; 3],
        footprints: [usize; 3],
        machine: &Machine,
    ) -> Self {
        let small = knob("SMALL_TILE", 16384).min(machine.l2 / 8);
        let budget =
            (points(axes) * size / knob("TILES", 32)).clamp(small, knob("TILE", machine.l2 / 8));
        let mut run = knob("RUN", 4096);
        let mut blocks = loop {
            let mut blocks = vec![1; axes.len()];
            (0..3).for_each(|k| {
                widen(
                    &mut blocks,
                    axes,
                    k,
                    size,
                    if k == 0 { run * knob("BIAS", 4) / 4 } else { run },
                )
            });
            if blocks.iter().product::<usize>() * size <= budget || run <= size {
                break blocks;
            }
            run = run * 7 / 8;
        };
        for (k, axis) in axes.iter().enumerate() {
            let room = small / (blocks.iter().product::<usize>() * size);
            blocks[k] =
                even_block(axis.extent, blocks[k] * room.max(1), LINE / size).max(blocks[k]);
        }

        let roles = |count: usize| [0, 1, 2].map(|k| role(&axes[..count], k, size, flipped[k]));
        let row_axes = (1..axes.len())
            .find(|&count| {
                let (bytes, now) = (points(&axes[..count]) * size, roles(count));
                let packs = now.contains(&Role::Packed);
                let repeats = (0..3).any(|k| now[k] == Role::Packed && axes[count].strides[k] == 0);
                let free = roles(count + 1) == now && !repeats;
                blocks[count - 1] < axes[count - 1].extent
                    || bytes
                        >= if free {
                            knob("LONG_ROW", 2048)
                        } else if packs {
                            knob("PACKED_ROW", 256)
                        } else {
                            knob("SHORT_ROW", 128)
                        }
            })
            .unwrap_or(axes.len());
        let roles = roles(row_axes);

        let costly = |&k: &usize| roles[k] == Role::Packed || footprints[k] > machine.l2 / 2;
        let broadcast =
            |&k: &usize| axes.iter().zip(&blocks).any(|(a, &n)| a.strides[k] == 0 && a.extent > n);
        let reused = (1..3).filter(costly).filter(broadcast).max_by_key(|&k| footprints[k]);
        Self { blocks, row_axes, roles, reused }
    }
}

fn role(row: &[Axis], operand: usize, size: usize, flipped: bool) -> Role {
    let dense = |k: usize| row[k].strides[operand] == (points(&row[..k]) * size) as isize;
    if flipped {
        Role::Packed
    } else if (0..row.len()).all(dense) {
        Role::Contiguous
    } else if row.iter().all(|axis| axis.strides[operand] == 0) {
        Role::Splat
    } else {
        Role::Packed
    }
}

/// Grows `blocks` until they hold about `run` bytes of the operand's fastest axes.
fn widen(blocks: &mut [usize], axes: &[Axis], operand: usize, size: usize, run: usize) {
    let mut order: Vec<_> = (0..axes.len()).filter(|&k| axes[k].strides[operand] != 0).collect();
    order.sort_by_key(|&k| axes[k].strides[operand]);
    let mut wanted = run / size;
    for k in order {
        blocks[k] = blocks[k].max(even_block(axes[k].extent, wanted.max(1), LINE / size));
        wanted /= axes[k].extent;
    }
}

/// A block of about `wanted` that cuts `extent` into similar pieces, of whole vectors if it can.
fn even_block(extent: usize, wanted: usize, lanes: usize) -> usize {
    let pieces = ((extent + wanted / 2) / wanted).max(1);
    let block = extent.div_ceil(pieces);
    (if block > lanes { block.next_multiple_of(lanes) } else { block }).min(extent)
}
