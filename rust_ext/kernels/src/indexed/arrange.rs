//! Chooses the row of an indexed pass, and the order of the loops around it.

use smallvec::SmallVec;

use super::FIRST_INDEX;
use super::index::Index;
use crate::axes::{Axis, LINE, Runs, arranged, points};
use crate::{Combine, Machine, Pass};

/// Rows longer than twice this are cut to it, so that a few wide slices spread over threads.
const LONGEST_ROW: usize = 16 << 10;
/// Below this many elements a loop over a row of indices costs more than queueing each of them.
const SHORTEST_LOOP: usize = 6;

/// From this many bytes on, a row uses its lines and its page walk well wherever it lies.
const WIDE_ROW: usize = 4 * LINE;

pub struct Operands {
    pub axes: Vec<Axis>,
    pub indices: SmallVec<[Index; 1]>,
    size: usize,
    /// Whether the lanes kernel has the pass's formula.
    has_lanes: bool,
}

type Nests = SmallVec<[Nest; 1]>;

pub struct Nest {
    pub row: Axis,
    /// Fastest first.
    pub outer: Vec<Axis>,
    /// Its strides are each operand's offset at the first point.
    pub start: Axis,
}

impl Operands {
    pub fn of(pass: &Pass) -> Self {
        let lookups =
            || pass.accesses().enumerate().flat_map(|(k, a)| a.lookups.iter().map(move |l| (k, l)));
        let size = pass.target.dtype.size();
        let indices: SmallVec<[Index; 1]> = (lookups().enumerate())
            .map(|(n, (operand, lookup))| Index::new(lookup, operand, FIRST_INDEX + n, size))
            .collect();
        let axes = pass.shape.iter().enumerate().map(|(axis, &extent)| {
            let stride =
                |k| pass.accesses().nth(k).map_or(0, |a| a.strides[axis] * a.dtype.size() as isize);
            let of_indices = lookups().map(|(_, l)| l.strides[axis] * l.dtype.size() as isize);
            Axis::new(extent, (0..FIRST_INDEX).map(stride).chain(of_indices))
        });
        let has_lanes = matches!((&indices[..], &pass.factors[..]), ([index], [factor])
            if index.is_linear() && !factor.flip.any() && (index.operand == 0 || pass.combine == Combine::Set));
        Self { axes: axes.collect(), indices, size, has_lanes }
    }

    /// The indices, read from `start` on.
    pub fn indices_at(&self, start: &Axis) -> impl Iterator<Item = Index> {
        self.indices.iter().map(|index| Index {
            origin: index.origin.moved(start.strides[index.column]),
            ..index.clone()
        })
    }

    pub fn looks_up(&self, axis: &Axis) -> bool {
        axis.strides[FIRST_INDEX..].iter().any(|&stride| stride != 0)
    }

    /// The bytes of cache that all of an operand's reachable elements would take.
    pub fn reach(&self, column: usize) -> usize {
        self.reach_over(&self.axes, column)
    }

    /// The bytes from the target's first reachable element to the end of its last.
    pub fn span(&self) -> usize {
        let digits = self.indices.iter().filter(|i| i.operand == 0).flat_map(|i| i.digits.clone());
        let axes = self.axes.iter().map(|axis| (axis.extent, axis.strides[0])).chain(digits);
        axes.map(|(extent, stride)| (extent - 1) * stride.unsigned_abs()).sum::<usize>() + self.size
    }

    fn reach_over(&self, axes: &[Axis], column: usize) -> usize {
        let own = self.indices.iter().filter(|index| index.operand == column);
        let axes = axes.iter().map(|axis| (axis.extent, axis.strides[column]));
        Runs::along(axes.chain(own.map(Index::reach)), self.size).footprint()
    }

    /// The bytes of cache that one pass over an operand takes, at most.
    pub fn footprint(&self, column: usize) -> usize {
        let slice = self.axes.iter().filter(|axis| !self.looks_up(axis));
        let slice = Runs::along(slice.map(|axis| (axis.extent, axis.strides[column])), self.size);
        let slices = self.axes.iter().filter(|axis| self.looks_up(axis)).map(|axis| axis.extent);
        self.reach(column).min(slice.footprint().saturating_mul(slices.product()))
    }

    pub fn outgrow_cache(&self, machine: &Machine) -> bool {
        machine.outgrows_cache(points(&self.axes).saturating_mul(FIRST_INDEX * LINE))
            && machine.outgrows_cache((0..FIRST_INDEX).map(|k| self.footprint(k)).sum())
    }

    /// The operand whose locality decides the order: the indexed one that reaches furthest.
    fn table(&self) -> usize {
        match &self.indices[..] {
            [only] => only.operand,
            all => {
                all.iter().map(|index| index.operand).max_by_key(|&k| self.reach(k)).unwrap_or(0)
            }
        }
    }

    /// How far one step along `axis` moves in an operand; unmoved counts as furthest.
    pub fn distance(&self, axis: &Axis, operand: usize) -> usize {
        let moving =
            self.indices.iter().filter(|i| i.operand == operand && axis.strides[i.column] != 0);
        match axis.strides[operand].unsigned_abs() {
            0 => moving.map(Index::step).max().unwrap_or(usize::MAX),
            own => own,
        }
    }

    /// The loops of the pass: one nest, and another for the remainder if its row is cut.
    pub fn nests(&self, machine: &Machine) -> Nests {
        let table = self.table();
        let dense = usize::from(table == 0);
        let key = |axis: &Axis| (self.distance(axis, table), self.distance(axis, dense));
        let mut outer = arranged(self.axes.clone(), key);
        let single = Axis::new(1, (0..FIRST_INDEX + self.indices.len()).map(|_| 0));
        let Some(nearest) = (0..outer.len()).min_by_key(|&k| self.distance(&outer[k], dense))
        else {
            return [Nest::whole(single, outer)].into_iter().collect();
        };

        // Where the table has no slices to follow, follow the operand on the other side.
        let turned =
            nearest > 0 && self.looks_up(&outer[0]) && outer[nearest].extent >= SHORTEST_LOOP;
        let row = outer.remove(if turned { nearest } else { 0 });
        let cached = self.reach_over(std::slice::from_ref(&row), table) <= machine.llc / 2;
        let own_parts = row.strides[table] != 0 && (turned || self.looks_up(&row));
        let block = if own_parts && (turned || !cached) {
            self.band(&row, table, machine)
        } else {
            row.extent
        };

        let vector = row.strides[0] == self.size as isize && !self.looks_up(&row);
        // Lanes do not prefetch single elements, which only a table outside the cache needs.
        let lanes = self.has_lanes
            && row.strides[FIRST_INDEX] == self.indices[0].size() as isize
            && (own_parts || cached);
        if self.looks_up(&row) && (!lanes || row.extent < SHORTEST_LOOP) {
            outer.insert(0, row);
            return [Nest::whole(single, outer)].into_iter().collect();
        }
        if vector && row.extent * self.size >= WIDE_ROW && self.outgrow_cache(machine) {
            // Wide rows can be reached in any order, so the other side's stream may as well be whole.
            outer = arranged(outer, |axis| self.distance(axis, dense));
        }
        let block =
            if block * self.size > 2 * LONGEST_ROW { LONGEST_ROW / self.size } else { block };
        // Blocks that share the table's elements stay together; the others go furthest out.
        let position = if row.strides[table] == 0 { 0 } else { outer.len() };
        Nest::whole(row, outer).cut(block, position)
    }

    /// For a row in which each element has its own part of the table: how many elements' parts stay
    /// in the cache while the indices that share them go by.
    fn band(&self, row: &Axis, table: usize, machine: &Machine) -> usize {
        let (mut block, narrowest) = (row.extent, WIDE_ROW / self.size);
        while block > narrowest
            && self.reach_over(&[row.with_extent(block)], table) > machine.l2 / 2
        {
            block = block.next_power_of_two() / 2;
        }
        block
    }
}

impl Nest {
    fn whole(row: Axis, outer: Vec<Axis>) -> Self {
        Self { start: row.leap(0), row, outer }
    }

    /// With rows of `block` elements, stepped through at `position` among the outer loops.
    fn cut(self, block: usize, position: usize) -> Nests {
        if block == self.row.extent {
            return SmallVec::from_buf([self]);
        }
        let nest = |(row, blocks, start): (Axis, Axis, Axis)| {
            let mut outer = self.outer.clone();
            if blocks.extent > 1 {
                outer.insert(position, blocks);
            }
            Self { row, outer, start }
        };
        cut(&self.row, block).map(nest).collect()
    }
}

/// An axis as whole blocks, and as what remains if anything does. Each is the axis of a block, the
/// axis between blocks, and the step to the first.
pub fn cut(axis: &Axis, block: usize) -> impl Iterator<Item = (Axis, Axis, Axis)> {
    let whole = axis.extent / block;
    let pieces = [(block, whole, 0), (axis.extent % block, 1, whole * block)];
    pieces.into_iter().filter(|piece| piece.0 > 0).map(move |(extent, count, start)| {
        (axis.with_extent(extent), axis.blocks(block).with_extent(count), axis.leap(start))
    })
}
