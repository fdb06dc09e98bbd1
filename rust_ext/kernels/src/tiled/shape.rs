//! Boxes in a pass's iteration space: growing one to a budget, and cutting the space into them.

use smallvec::{SmallVec, smallvec};

use crate::axes::{Axis, LINE, coordinates, points};

/// A number for each axis.
pub type Blocks = SmallVec<[usize; 8]>;

/// The axes of one block.
pub fn cut(axes: &[Axis], blocks: &[usize]) -> Vec<Axis> {
    axes.iter().zip(blocks).map(|(axis, &block)| axis.with_extent(block.min(axis.extent))).collect()
}

/// A box that is being grown.
#[derive(Clone)]
pub struct Shape<'a> {
    axes: &'a [Axis],
    size: usize,
    pub blocks: Blocks,
    /// What a part of each axis had best be a multiple of.
    grain: Blocks,
}

impl<'a> Shape<'a> {
    /// One element, to grow by whole vectors.
    pub fn point(axes: &'a [Axis], size: usize) -> Self {
        Self {
            axes,
            size,
            blocks: smallvec![1; axes.len()],
            grain: smallvec![LINE / size; axes.len()],
        }
    }

    /// One tile, to grow by whole tiles.
    pub fn of_tiles(axes: &'a [Axis], size: usize, tile: &[usize]) -> Self {
        Self { axes, size, blocks: tile.into(), grain: tile.into() }
    }

    fn bytes(&self) -> usize {
        self.blocks.iter().product::<usize>() * self.size
    }

    /// With the runs `runs(run)` in the operands, for the longest `run` that keeps to the budget.
    pub fn fitted(self, budget: usize, mut run: usize, runs: impl Fn(usize) -> [usize; 3]) -> Self {
        if self.bytes() > budget {
            run = LINE;
        }
        loop {
            let grown = (0..3).fold(self.clone(), |shape, k| shape.widened(k, runs(run)[k]));
            if grown.bytes() <= budget || run <= LINE {
                return grown;
            }
            run = run * 7 / 8;
        }
    }

    /// With about `run` bytes of the operand's fastest axes.
    pub fn widened(mut self, operand: usize, run: usize) -> Self {
        if run <= self.size {
            return self;
        }
        let axes = self.axes;
        let mut order: Blocks =
            (0..axes.len()).filter(|&k| axes[k].strides[operand] != 0).collect();
        order.sort_by_key(|&k| axes[k].strides[operand]);
        let mut held = self.size;
        for k in order {
            self.grow(k, run.div_ceil(held));
            held = held.saturating_mul(axes[k].extent);
            if held >= run {
                break;
            }
        }
        self
    }

    /// Grown along the target's fastest axes to about `budget`.
    pub fn filled(mut self, budget: usize) -> Self {
        for k in 0..self.axes.len() {
            let wanted = self.blocks[k] * budget / self.bytes();
            if wanted >= 2 * self.blocks[k] || wanted >= self.axes[k].extent {
                self.grow(k, wanted);
            }
            if self.blocks[k] < self.axes[k].extent {
                break;
            }
        }
        self
    }

    /// Takes about `wanted` of an axis, so as to cut it into pieces of similar size.
    fn grow(&mut self, axis: usize, wanted: usize) {
        let (extent, grain, wanted) = (self.axes[axis].extent, self.grain[axis], wanted.max(1));
        let pieces = (extent + wanted / 4) / wanted;
        let mut block = extent.div_ceil(pieces.max(1));
        if pieces > 1 && wanted > 1 && block * 2 > grain {
            block = (block - block.min(grain) / 4).next_multiple_of(grain);
        }
        self.blocks[axis] = self.blocks[axis].max(block.min(extent));
    }
}

/// A box cut into blocks, of which the last along an axis may be shorter.
pub struct Grid {
    /// The axes between blocks, in the order of the walk. A fourth stride counts only at an axis's
    /// last step: the bit of `shapes`' index that says that the block is shorter there.
    axes: Vec<Axis>,
    pub shapes: Vec<Vec<Axis>>,
}

impl Grid {
    pub fn new(axes: &[Axis], blocks: &[usize], reused: Option<usize>) -> Self {
        let mut grid = Self { axes: Vec::new(), shapes: vec![cut(axes, blocks)] };
        for (k, (axis, &block)) in
            axes.iter().zip(blocks).enumerate().filter(|(_, (a, n))| a.extent > **n)
        {
            let (mut between, rest, count) =
                (axis.blocks(block), axis.extent % block, grid.shapes.len());
            between.strides.push(if rest > 0 { count as isize } else { 0 });
            grid.axes.push(between);
            if rest > 0 {
                grid.shapes.extend_from_within(..);
                grid.shapes[count..].iter_mut().for_each(|shape| shape[k].extent = rest);
            }
        }
        if let Some(reused) = reused {
            grid.axes.sort_by_key(|axis| axis.strides[reused] != 0);
        }
        grid
    }

    pub fn len(&self) -> usize {
        points(&self.axes)
    }

    /// Where a block starts in each operand, and which of `shapes` it has.
    pub fn locate(&self, index: usize) -> ([isize; 3], usize) {
        let (mut offsets, mut shape) = ([0; 3], 0);
        for (axis, step) in coordinates(&self.axes, index) {
            (0..3).for_each(|k| offsets[k] += step as isize * axis.strides[k]);
            shape |= if step + 1 == axis.extent { axis.strides[3] as usize } else { 0 };
        }
        (offsets, shape)
    }
}
