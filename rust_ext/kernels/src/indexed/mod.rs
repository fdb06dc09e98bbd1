//! The engine for passes that look up indices or combine with their target.
//!
//! One axis is the *row*. The others are walked in batches: each batch's indices are checked and
//! resolved into a queue of row addresses, and a kernel then runs the queue, fetching rows ahead.
//!
//! Threads never share a target element, and each element gets its updates in the order of a
//! serial run, so the result has the same bits at every thread count.

mod arrange;
mod batches;
pub mod index;
mod lanes;
mod run;
mod sharing;
mod wide;

use smallvec::SmallVec;

use crate::axes::{Axis, LINE, Runs, each, points};
use crate::formula::Spec;
use crate::pass::Origin;
use crate::{Combine, Flip, IndexError, Level, Machine, Pass, Slots};
use arrange::{Nest, Operands};
use batches::{BATCH_ROWS, Batches, LEAD_ROWS};
use index::Check;
use lanes::Lanes;
use sharing::{Fresh, Pieces};

/// Axes have strides for the target and two factors, and from here on for each index tensor.
const FIRST_INDEX: usize = 3;

/// Batches that a pass is cut into at least, where it has the rows, to share among threads.
const BATCHES: usize = 64;
/// A batch of less work than this would be mostly bookkeeping.
const SMALLEST_BATCH: usize = 16 << 10;

/// How far ahead rows are fetched: about a core's bandwidth times the latency of memory. Half
/// or twice as far was no quicker on Zen 5.
const LEAD_BYTES: usize = 8 << 10;
/// The pieces that a target is dealt out in: enough to even out, but not so small that a sorted
/// index's rows alternate between threads.
const PIECES: usize = 256;
const LARGEST_PIECE: usize = 64 << 10;
/// Writing a line that another core holds took about four times as long on a Xeon. Half that is a
/// safe guess for processors whose cores are closer.
const MOVE_COST: f32 = 2.;

pub struct Plan {
    /// What must pass before an indexed target is first written.
    checks: Vec<Check>,
    level: Level,
    parts: Vec<Part>,
    /// What runs instead where 16-bit floats could be rounded more than once.
    wide: Vec<wide::Part>,
    /// The one index, if `parts` round only once whenever it has no repeats.
    repeats: Option<Box<Check>>,
}

/// A loop nest whose extents need no remainder but that of its batches.
struct Part {
    spec: Spec,
    origins: [Origin; 3],
    flips: [Flip; 2],
    row: Axis,
    kernel: Kernel,
    batches: Batches,
    /// If threads may instead own pieces of the target.
    pieces: Option<Pieces>,
    stream: bool,
    /// The most threads that gain by prefetching each operand, and how many rows ahead.
    fetched_up_to: [usize; 3],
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
    pub fn new(pass: &Pass, count: Option<Origin>, spares_target: bool, machine: &Machine) -> Self {
        let operands = Operands::of(pass);
        let check = |index| Check::new(index, &operands.axes);
        let guarded = spares_target && !pass.target.lookups.is_empty();
        let checks = operands.indices.iter().filter(|_| guarded).map(check).collect();
        let (mut parts, mut wide, mut repeats) = (Vec::new(), Vec::new(), None);
        if count.is_some() || wide::is_needed(pass) {
            wide = wide::parts(pass, &operands, count, machine);
            if let ([index], [_], None) = (&operands.indices[..], &pass.factors[..], count)
                && wide[0].sorts()
            {
                let own = |axis: &Axis| axis.strides[0] == 0 || !operands.looks_up(axis);
                repeats = Some(Box::new(check(index))).filter(|check| {
                    operands.axes.iter().all(own) && check.may_tell(wide::updates(pass))
                });
            }
        }
        if wide.is_empty() || repeats.is_some() {
            let nests = operands.nests(machine);
            let part = |nest| Part::new(pass, &operands, nest, !spares_target, machine);
            parts.extend(nests.iter().map(part));
        }
        Self { checks, level: machine.level, parts, wide, repeats }
    }

    /// # Safety
    /// As [`crate::Plan::run`].
    pub unsafe fn run(&self, slots: Slots) -> Result<(), IndexError> {
        // SAFETY: the caller's promise.
        unsafe {
            let distinct = self.repeats.as_ref().is_some_and(|check| check.all_differ(slots));
            let check = || self.checks.iter().try_for_each(|check| check.run(self.level, slots));
            if !distinct && !self.wide.is_empty() {
                check()?;
                return self.wide.iter().try_for_each(|part| part.run(slots));
            }
            // A part that has pieces reads every index, so the first may find the check needless.
            self.parts.iter().enumerate().try_for_each(|(at, part)| {
                part.run(slots, &|| if distinct || at > 0 { Ok(()) } else { check() })
            })
        }
    }
}

fn pieces(operands: &Operands) -> Pieces {
    let bits = (operands.reach(0) / PIECES).clamp(LINE, LARGEST_PIECE).ilog2();
    Pieces { bits, span: operands.span(), fresh: None }
}

impl Part {
    /// The target is `fresh` if an earlier pass wrote it.
    fn new(pass: &Pass, operands: &Operands, nest: &Nest, fresh: bool, machine: &Machine) -> Self {
        let spec = Spec::of(pass, machine.level);
        let (size, row) = (spec.dtype.size(), &nest.row);
        let flips =
            [0, 1].map(|k| pass.factors.get(k).map_or(Flip::default(), |factor| factor.flip));
        let mut indices: SmallVec<[_; 1]> = operands.indices_at(&nest.start).collect();
        let (mut origins, mut columns) =
            (each(|k| Origin::of(pass)[k].moved(nest.start.strides[k])), [0, 1, 2]);
        let mut spans = each(|k| Runs::of(std::slice::from_ref(row), k, size));
        let kernel = if operands.looks_up(row) {
            let index = indices.pop().expect("only a lone index varies along a row");
            (origins[2], columns[2]) = (index.origin, index.column);
            spans[2] = Runs::of(std::slice::from_ref(row), index.column, index.size());
            spans[index.operand] = index.table(row, size);
            let table_bytes = spans[index.operand].footprint();
            Kernel::Lanes(Lanes::new(index, spec, row, table_bytes))
        } else {
            Kernel::for_slices(spec, row, flips)
        };

        let row_traffic = row.extent * size * (1 + pass.factors.len());
        let rows = (points(&nest.outer) / BATCHES).max(SMALLEST_BATCH / row_traffic);
        // In time, an indexed row costs a line however narrow it is, and so does a lone element.
        let cost = match kernel {
            Kernel::Lanes(_) | Kernel::Strided => row.extent * LINE,
            Kernel::Vector { .. } | Kernel::Narrow => row_traffic.max(2 * LINE),
        };
        let mut part = Self {
            spec,
            origins,
            flips,
            row: row.clone(),
            stream: spec.combine == Combine::Set
                && kernel.can_stream(row, size)
                && operands.outgrow_cache(machine),
            kernel,
            batches: Batches::new(&nest.outer, rows.clamp(1, BATCH_ROWS), columns, indices),
            pieces: None,
            fetched_up_to: [0; 3],
            lead: 0,
            spans: each(|k| spans[k].bytes),
            traffic: points(&nest.outer) * cost,
        };
        part.choose_prefetches(operands, nest, &spans, machine);
        // Every owner reads all the indices, which only rows, or misses, repay.
        if part.batches.group > 1
            && !matches!(part.kernel, Kernel::Lanes(_))
            && (row.extent * size >= LINE || part.fetched_up_to[0] > 0)
        {
            let (pieces, written) = (pieces(operands), points(&operands.axes).saturating_mul(size));
            let fresh = fresh.then(|| Fresh {
                threads: pieces.span.div_ceil(machine.l2),
                moving: MOVE_COST * (pieces.span as f32 / written as f32).min(1.),
            });
            part.pieces = Some(Pieces { fresh, ..pieces });
        }
        part
    }

    fn choose_prefetches(
        &mut self,
        operands: &Operands,
        nest: &Nest,
        spans: &[Runs; 3],
        machine: &Machine,
    ) {
        let lanes = if let Kernel::Lanes(lanes) = &self.kernel { Some(lanes) } else { None };
        // Unlike the others, the strided kernel asks for all of a row in one burst.
        let longest =
            if matches!(self.kernel, Kernel::Strided) { LEAD_BYTES / 4 } else { machine.l2 / 2 };
        self.fetched_up_to = each(|k| {
            let step = nest
                .outer
                .first()
                .map_or(0, |axis| axis.strides[self.batches.columns[k]].unsigned_abs());
            let jumps = self.batches.looks_up(k) || step > spans[k].bytes + LINE;
            let shuffled = lanes.is_some_and(|lanes| lanes.index.operand == k);
            // The hardware follows a factor that is read in order, but not fast enough from memory.
            let helps =
                jumps || (step > 0 && (shuffled || (k > 0 && operands.outgrow_cache(machine))));
            let dense =
                spans[k].count == 1 && spans[k].bytes <= longest.min(self.row.extent * LINE);
            let staged = k == 0 && self.stream && lanes.is_some();
            let column = self.batches.columns[k];
            if !(helps && dense && !staged && operands.footprint(column) > machine.l2) {
                return 0;
            }
            // Once all that a thread can reach fits half its L2, prefetches only cost time: up to a
            // third of it on 16 Xeon cores.
            (operands.reach(column) - 1) / (machine.l2 / 2)
        });
        let widest = (0..3)
            .filter(|&k| self.fetched_up_to[k] > 0)
            .map(|k| spans[k].bytes)
            .fold(LINE, usize::max);
        self.lead =
            LEAD_BYTES.div_ceil(widest).clamp(lanes.map_or(1, Lanes::rows_at_once), LEAD_ROWS);
    }
}

impl Kernel {
    /// The kernel for a row along which no index varies.
    fn for_slices(spec: Spec, row: &Axis, flips: [Flip; 2]) -> Self {
        let size = spec.dtype.size();
        let splat = [1, 2].map(|k| row.strides[k] == 0);
        let in_lines = |k: usize| row.strides[k] == size as isize || (k > 0 && splat[k - 1]);
        if spec.combine == Combine::Divide
            || row.extent == 1
            || !(0..3).all(in_lines)
            || flips.iter().any(|flip| flip.any())
        {
            Self::Strided
        } else if spec.combine == Combine::Set
            && !spec.product
            && !splat[0]
            && row.extent * size < LINE
        {
            Self::Narrow
        } else {
            Self::Vector { splat }
        }
    }

    fn can_stream(&self, row: &Axis, size: usize) -> bool {
        let writes_lines = match self {
            Self::Vector { .. } => true,
            Self::Lanes(lanes) => lanes.rows_at_once() == 1 && lanes.index.operand == 1,
            Self::Narrow | Self::Strided => false,
        };
        writes_lines && row.strides[0] == size as isize && row.extent * size >= LINE
    }
}
