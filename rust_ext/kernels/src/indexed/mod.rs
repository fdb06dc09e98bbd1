//! The engine for passes that look up indices or combine with their target.
//!
//! One axis is the *row*. The others are walked in batches: each batch's indices are checked and
//! resolved into a queue of row addresses, and a kernel then runs the queue, fetching rows ahead.
//!
//! Threads never share a target element, and each element gets its updates in the order of a
//! serial run, so the result has the same bits at every thread count.

mod arrange;
mod index;
mod lanes;
mod run;

use crate::axes::{Axis, LINE, Runs, offsets, points};
use crate::formula::Spec;
use crate::pass::Origin;
use crate::{Combine, Flip, Machine, Pass};
use arrange::{Nest, Operands};
use index::{Check, Table};
use lanes::{Lanes, Style};

/// Axes have strides for the target and two factors, and from here on for each index tensor.
const FIRST_INDEX: usize = 3;

/// Rows in a batch: the queue's three tables then take half of L1.
const BATCH_ROWS: usize = 1024;
/// Batches that a pass is cut into at least, where it has the rows, to share among threads.
const BATCHES: usize = 64;
/// A batch of less work than this would be mostly bookkeeping.
const SMALLEST_BATCH: usize = 16 << 10;

/// How far ahead rows are fetched: about a core's bandwidth times the latency of memory, and the
/// misses that it keeps open. Half or twice as far was no quicker on Zen 5.
const LEAD_BYTES: usize = 8 << 10;
const LEAD_ROWS: usize = 64;
/// Rows up to this long go together when they share indices. Four longer ones crowd L1's sets.
const SHARED_ROW: usize = 4 << 10;
/// The updates of each bin, on average, that repay clearing and adding its private copies.
const UPDATES_PER_BIN: usize = 16;

pub struct Plan {
    /// What must pass before an indexed target is first written.
    checks: Vec<Check>,
    parts: Vec<Part>,
}

/// A loop nest whose extents need no remainder but that of its batches.
struct Part {
    spec: Spec,
    origins: [Origin; 3],
    flips: [Flip; 2],
    row: Axis,
    kernel: Kernel,
    /// Which of an axis's strides each of the kernel's three operands has.
    columns: [usize; 3],
    /// The offsets of a batch's rows from its first, before lookups.
    offsets: [Vec<isize>; 3],
    /// The lookups that are resolved into the queue.
    lookups: Vec<Table>,
    /// The axes between batches, fastest first. The last step of the first has `last_rows`.
    grid: Vec<Axis>,
    last_rows: usize,
    /// How many consecutive batches may meet in a target element.
    group: usize,
    /// If threads may instead own pieces of the target, the log2 of a piece's bytes.
    piece_bits: Option<u32>,
    stream: bool,
    /// The operands to prefetch, and how many rows ahead.
    wanted: [bool; 3],
    lead: usize,
    /// The bytes that each operand's row spans.
    spans: [usize; 3],
    traffic: usize,
}

enum Kernel {
    /// Contiguous rows, a line at a time.
    Vector { splat: [bool; 2] },
    /// Copies of contiguous rows of less than a line.
    Narrow,
    /// Any rows, an element at a time.
    Strided,
    /// Rows with an index of their own for each element. It stands in for the second factor.
    Lanes(Lanes),
}

impl Plan {
    pub fn new(pass: &Pass, machine: &Machine) -> Self {
        let operands = Operands::of(pass);
        let guarded = if pass.target.lookups.is_empty() { &[][..] } else { &operands.indices };
        let checks = guarded.iter().map(|index| Check::new(index, &operands.axes)).collect();
        let nests = operands.nests(machine);
        Self {
            checks,
            parts: nests.iter().map(|nest| Part::new(pass, &operands, nest, machine)).collect(),
        }
    }
}

impl Part {
    fn new(pass: &Pass, operands: &Operands, nest: &Nest, machine: &Machine) -> Self {
        let spec = Spec::of(pass, machine.level);
        let (size, row) = (spec.dtype.size(), nest.row.clone());
        let flips =
            [0, 1].map(|k| pass.factors.get(k).map_or(Flip::default(), |factor| factor.flip));

        let mut indices = operands.indices.clone();
        indices
            .iter_mut()
            .for_each(|index| index.origin = index.origin.moved(nest.start[index.column]));
        let mut origins = Origin::of(pass);
        (0..3).for_each(|k| origins[k] = origins[k].moved(nest.start[k]));
        let mut columns = [0, 1, 2];
        let mut spans = [0, 1, 2].map(|k| Runs::of(std::slice::from_ref(&row), k, size));
        let kernel = if operands.looks_up(&row) {
            let index = indices.pop().expect("only a lone index varies along a row");
            (origins[2], columns[2]) = (index.origin, index.column);
            spans[2] = Runs::of(std::slice::from_ref(&row), index.column, index.size());
            spans[index.operand] =
                Runs::of(&[row.clone(), index.reach(row.strides.len())], index.operand, size);
            let part = spans[index.operand].footprint();
            let bins = pass.combine == Combine::Add
                && row.strides[0] == 0
                && index.stride() == size as isize;
            let style = if bins
                && part <= lanes::BINS
                && row.extent >= UPDATES_PER_BIN * index.bounds.extent.max(16)
            {
                Style::Histogram
            } else if part.max(row.extent * size) <= SHARED_ROW {
                Style::Shared
            } else {
                Style::Single
            };
            Kernel::Lanes(Lanes { index, style })
        } else if pass.combine != Combine::Divide
            && row.extent > 1
            && row.strides[0] == size as isize
            && (0..2).all(|k| [0, size as isize].contains(&row.strides[k + 1]) && !flips[k].any())
        {
            let splat = [1, 2].map(|k| row.strides[k] == 0);
            match (pass.combine, spec.product || splat[0], row.extent * size) {
                (Combine::Set, false, ..LINE) => Kernel::Narrow,
                _ => Kernel::Vector { splat },
            }
        } else {
            Kernel::Strided
        };

        let contiguous = match &kernel {
            Kernel::Vector { .. } => true,
            Kernel::Lanes(Lanes { index, style }) => {
                *style == Style::Single && index.operand == 1 && row.strides[0] == size as isize
            }
            Kernel::Narrow | Kernel::Strided => false,
        };
        let far = operands.outgrow_cache(machine);
        let stream = contiguous && pass.combine == Combine::Set && row.extent * size >= LINE && far;
        let wanted = [0, 1, 2].map(|k| {
            let looked_up = indices.iter().any(|index| index.operand == k);
            let step = nest.outer.first().map_or(0, |axis| axis.strides[columns[k]].unsigned_abs());
            let scattered = looked_up || step > spans[k].bytes + LINE;
            let slab =
                step > 0 && matches!(&kernel, Kernel::Lanes(lanes) if lanes.index.operand == k);
            // A long strided row would be fetched in one burst, and the hardware follows it anyway.
            let burst = matches!(kernel, Kernel::Strided) && spans[k].bytes > 32 * LINE;
            let staged = k == 0 && stream && matches!(kernel, Kernel::Lanes(_));
            operands.footprint(columns[k]) > machine.l2
                && spans[k].between.is_empty()
                && spans[k].bytes <= row.extent * LINE
                && (scattered || slab || (step > 0 && k > 0 && far))
                && !(staged || burst || spans[k].bytes > machine.l2 / 2)
        });
        let spans = spans.map(|span| span.bytes);
        let widest = (0..3).filter(|&k| wanted[k]).map(|k| spans[k]).fold(LINE, usize::max);
        let lead = LEAD_BYTES.div_ceil(widest).min(LEAD_ROWS);
        let lead = if matches!(kernel, Kernel::Lanes(Lanes { style: Style::Shared, .. })) {
            lead.max(lanes::TOGETHER)
        } else {
            lead
        };

        let row_traffic = row.extent * size * (1 + pass.factors.len());
        let rows =
            (points(&nest.outer) / BATCHES).max(SMALLEST_BATCH / row_traffic).clamp(1, BATCH_ROWS);
        let (batch, grid, last_rows) = batches(&nest.outer, rows);
        let conflicts = grid.iter().rposition(|axis| axis.strides[0] == 0 && axis.extent > 1);
        // Every thread reads all the indices, which only rows, or misses, repay.
        let owned = !matches!(kernel, Kernel::Lanes(_)) && (row.extent * size >= LINE || wanted[0]);
        // In time, an indexed row costs a line however narrow it is, and so does a lone element.
        let cost = match kernel {
            Kernel::Lanes(_) | Kernel::Strided => row.extent * LINE,
            _ => row_traffic.max(2 * LINE),
        };
        let piece = (operands.reach(0) / 256).clamp(LINE, 64 << 10);
        Self {
            spec,
            origins,
            flips,
            kernel,
            columns,
            offsets: columns.map(|column| offsets(&batch, column)),
            lookups: indices.into_iter().map(|index| Table::new(index, &batch)).collect(),
            group: conflicts.map_or(1, |last| points(&grid[..=last])),
            grid,
            last_rows,
            piece_bits: owned.then_some(piece.ilog2()),
            stream,
            wanted,
            lead,
            spans,
            traffic: points(&nest.outer) * cost,
            row,
        }
    }
}

/// Cuts axes into those of a batch of at most `wanted` rows and those between batches, and gives
/// the rows of the batch that ends the first of the latter.
fn batches(axes: &[Axis], wanted: usize) -> (Vec<Axis>, Vec<Axis>, usize) {
    let Some(cut) = (0..axes.len()).find(|&k| points(&axes[..=k]) > wanted) else {
        return (axes.to_vec(), Vec::new(), points(axes));
    };
    let (inner, axis) = (points(&axes[..cut]), &axes[cut]);
    let block = wanted / inner;
    let batch = [&axes[..cut], &[axis.with_extent(block)]].concat();
    let grid = [&[axis.blocks(block)], &axes[cut + 1..]].concat();
    (batch, grid, inner * ((axis.extent - 1) % block + 1))
}
