//! Sums, means and products of 16-bit floats, which are kept in `f32` and rounded once.
//!
//! The pass is cut into *tiles*, each with all the updates of the target elements that it reaches.
//! A tile with many updates for its elements widens them all into a *table*. Any other has its
//! updates *sorted* by element, so that time and memory never depend on the size of the target.
//! Either way an element gets its updates in the order of a serial walk.

mod sorted;
mod table;
mod vector;

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

use half::{bf16, f16};

use super::arrange::{Operands, cut};
use super::batches::{BATCH_ROWS, Batches, Queue};
use super::index::Index;
use super::sharing::{Pieces, Share};
use super::{FIRST_INDEX, pieces};
use crate::axes::{Axis, LINE, arranged, each, points};
use crate::element::Element;
use crate::formula::Spec;
use crate::pass::Origin;
use crate::simd::{Isa, Job};
use crate::{Combine, DType, IndexError, Machine, Pass, Slots};
use sorted::Sorter;
use table::{Sums, Table};
use vector::Terms;

/// Fewer elements than this do not repay treating them as a row.
const SHORTEST_ROW: usize = 4;
/// A row of more than twice this is cut to it, so that its sums stay in L1.
const LONGEST_ROW: usize = 2048;
/// Elements of a tile along axes that are closer than its updates: enough to use whole lines.
const NEIGHBOURS: usize = 64;
/// Sorting a single element's update costs about as much as widening this many elements.
const ELEMENTS_PER_UPDATE: usize = 16;
/// A thread keeps up to this much memory for its next call, since new pages cost more than the sums.
const KEPT_BYTES: usize = 32 << 20;

/// The tiles of one shape.
pub struct Part {
    spec: Spec,
    origins: [Origin; 3],
    negated: bool,
    /// For a mean, where to read the count that each element starts with.
    count: Option<Origin>,
    /// An axis along which no index varies, or a single element.
    row: Axis,
    /// A group for each tile. With a table, the target's offsets are those in the table.
    batches: Batches,
    table: Option<Table>,
    pieces: Option<Pieces>,
    /// The target rows that a tile can reach.
    positions: usize,
    traffic: usize,
}

/// Whether the pass would otherwise round some element more than once.
pub fn is_needed(pass: &Pass) -> bool {
    matches!(pass.target.dtype, DType::F16 | DType::Bf16)
        && matches!(pass.combine, Combine::Add | Combine::Mul)
        && updates(pass) > 1
}

/// How many points could meet in one element.
pub fn updates(pass: &Pass) -> usize {
    pass.shape
        .iter()
        .zip(&pass.target.strides)
        .filter(|axis| *axis.1 == 0)
        .map(|axis| axis.0)
        .product()
}

pub fn parts(
    pass: &Pass,
    operands: &Operands,
    count: Option<Origin>,
    machine: &Machine,
) -> Vec<Part> {
    let size = pass.target.dtype.size();
    let distance = |axis: &Axis| (operands.distance(axis, 1), operands.distance(axis, 0));
    let (meeting, mut free): (Vec<_>, Vec<_>) =
        operands.axes.iter().cloned().partition(|axis| axis.strides[0] == 0);
    let meeting = arranged(meeting, distance);
    free = arranged(free, |axis| axis.strides[0]);
    let own = || operands.indices.iter().filter(|index| index.operand == 0);
    let positions = own().fold(1, |all: usize, index| all.saturating_mul(index.bounds.extent));
    let updates = points(&meeting);

    let is_row = |axis: &Axis| !operands.looks_up(axis) && axis.extent >= SHORTEST_ROW;
    let is_close = |axis: &Axis| {
        own().all(|index| axis.strides[0].unsigned_abs() < index.step())
            || meeting.first().is_some_and(|first| distance(axis) < distance(first))
    };
    let close = free.first().is_some_and(is_close);
    let busy = positions <= updates.saturating_mul(ELEMENTS_PER_UPDATE);
    // A table takes single elements well. Without one, any row saves sorting each of them.
    let row = free.iter().position(|axis| is_row(axis) && (!busy || is_close(axis)));
    let (wanted, tabled) = match row {
        Some(row) => {
            free[..=row].rotate_right(1);
            let longest = if is_close(&free[0]) { LONGEST_ROW } else { NEIGHBOURS / 4 };
            let long = free[0].extent > 2 * longest;
            let extent = if long { longest } else { free[0].extent };
            let wanted = if long { extent } else { extent * (BATCH_ROWS / updates).max(1) };
            let fits = positions.saturating_mul(wanted * size_of::<f32>()) <= machine.l2;
            (wanted, positions <= updates / 2 && fits)
        }
        // A batch within one line of indices is the quickest to resolve, if that is long enough.
        None if !close && updates >= BATCH_ROWS / 4 => (1, busy),
        None => ((BATCH_ROWS / updates).max(if close { NEIGHBOURS } else { 1 }), busy),
    };

    let single = Axis::new(1, (0..FIRST_INDEX + operands.indices.len()).map(|_| 0));
    if free.is_empty() {
        free.push(single.clone());
    }
    let last = (0..free.len()).find(|&k| points(&free[..=k]) > wanted).unwrap_or(free.len() - 1);
    let block = (wanted / points(&free[..last])).min(free[last].extent);
    let part = |(inner, blocks, start): (Axis, Axis, Axis)| {
        let mut tile: Vec<_> = free[..last].iter().cloned().chain([inner]).collect();
        let mut tiles: Vec<_> = [blocks].into_iter().chain(free[last + 1..].to_vec()).collect();
        let mut indices: Vec<Index> = operands.indices_at(&start).collect();
        let rows = points(&tile) * points(&tiles) * updates;
        let table = tabled.then(|| Table::new(&mut tile, &mut tiles, &mut indices, row.is_some()));
        let row = if row.is_some() { tile.remove(0) } else { single.clone() };
        let tile_rows = points(&tile);
        tile.extend_from_slice(&meeting);
        // The sort is stable, so each element's updates have one order whatever the tile.
        tile.sort_by_key(|axis| operands.distance(axis, 1));
        let batches = Batches::new(&arranged(tile, |_| ()), BATCH_ROWS, [0, 1, 2], indices);
        let bytes = row.extent * size;
        let pieces = match &table {
            None => Some(pieces(operands)),
            Some(table) => (bytes >= LINE).then(|| Pieces {
                bits: bytes.ilog2(),
                span: table.bytes(),
                fresh: None,
            }),
        };
        let cost =
            if row.strides[0] == size as isize { (LINE / row.extent).max(4 * size) } else { LINE };
        Part {
            spec: Spec::of(pass, machine.level),
            origins: each(|k| Origin::of(pass)[k].moved(start.strides[k])),
            negated: pass.factors.iter().filter(|factor| factor.flip.neg).count() == 1,
            count,
            row,
            batches: batches.repeated(tiles),
            table,
            pieces,
            positions: tile_rows.saturating_mul(positions),
            traffic: rows * cost,
        }
    };
    cut(&free[last], block).map(part).collect()
}

/// A thread's working memory.
#[derive(Default)]
struct Memory {
    sums: Sums,
    sorter: Sorter,
}

thread_local! {
    static MEMORY: Cell<Option<Box<Memory>>> = const { Cell::new(None) };
}

impl Part {
    pub fn sorts(&self) -> bool {
        self.table.is_none()
    }

    /// # Safety
    /// As [`crate::Plan::run`].
    pub unsafe fn run(&self, slots: Slots) -> Result<(), IndexError> {
        let work = |batches, share: Option<Share>, queue: &mut Queue| {
            let mut memory = MEMORY.take().unwrap_or_default();
            let walk = Walk { part: self, slots, share, queue };
            let (level, work) = (self.spec.level, (walk, batches, &mut *memory));
            // SAFETY: the caller's promise.
            let outcome = unsafe {
                match (self.spec.dtype, self.spec.combine == Combine::Add) {
                    (DType::F16, true) => level.run(Tiles::<f16, true>(work, PhantomData)),
                    (DType::F16, false) => level.run(Tiles::<f16, false>(work, PhantomData)),
                    (_, true) => level.run(Tiles::<bf16, true>(work, PhantomData)),
                    (_, false) => level.run(Tiles::<bf16, false>(work, PhantomData)),
                }
            };
            if memory.sums.bytes() + memory.sorter.bytes() <= KEPT_BYTES {
                MEMORY.set(Some(memory));
            }
            outcome
        };
        let on = (slots, self.spec.level);
        // SAFETY: the caller's promise.
        unsafe { self.batches.share_out(on, self.traffic, self.pieces, &|| Ok(()), work) }
    }
}

/// One thread's walk through the batches.
struct Walk<'a> {
    part: &'a Part,
    slots: Slots<'a>,
    share: Option<Share<'a>>,
    queue: &'a mut Queue,
}

impl Walk<'_> {
    /// Fills the queue with a batch, and returns how many rows that is.
    #[inline(always)]
    unsafe fn next(&mut self, batch: usize) -> Result<usize, IndexError> {
        // SAFETY: the caller's promise.
        unsafe { self.part.batches.enqueue(self.slots, batch, self.share, self.queue, 0) }
    }
}

struct Tiles<'a, T, const ADDS: bool>((Walk<'a>, Range<usize>, &'a mut Memory), PhantomData<T>);

impl<T: Element, const ADDS: bool> Job for Tiles<'_, T, ADDS> {
    type Output = Result<(), IndexError>;

    #[inline(always)]
    unsafe fn run<S: Isa>(self) -> Self::Output {
        let (mut walk, batches, Memory { sums, sorter }) = self.0;
        let (part, group) = (walk.part, walk.part.batches.group);
        // SAFETY: the caller's promise.
        unsafe {
            let terms = Terms::<S, T, ADDS>::new(part, walk.slots);
            for tile in batches.start / group..batches.end / group {
                let batches = tile * group..(tile + 1) * group;
                match &part.table {
                    Some(table) => table.run(&terms, &mut walk, tile, batches, sums)?,
                    None => sorter.run(&terms, &mut walk, batches, sums)?,
                }
            }
        }
        Ok(())
    }
}
