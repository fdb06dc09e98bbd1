//! Sums and means of a table's rows at indices, as in `embedding_bag`.
//!
//! A bag is often smaller than a tile, so tiles would spend their time on bookkeeping and could not
//! prefetch evenly. Here the sums stay in registers, and prefetches run on from one bag to the next.

mod form;
mod sums;

use std::ops::Range;

use half::{bf16, f16};
use stridebench_kernels::index::first_error;
use stridebench_kernels::{Access, DType, IndexError, Level, Machine, Origin, Slots, threads};

use crate::kernels::LANES;
use crate::loops::Starts;
use crate::{Error, Pass};
use form::{Divisor, Form};
use sums::{MOST_PACKS, Sums};

/// Fewer bags of one length are left to tiles, which can share each of them among threads.
const FEWEST_BAGS: usize = 16;

/// A tensor, and the bytes from one of its rows or entries to the next.
#[derive(Clone, Copy)]
struct Strided {
    origin: Origin,
    stride: isize,
}

/// The entries of all bags are numbered in one sequence.
pub struct Bags {
    bags: usize,
    entries: usize,
    length: usize,
    width: usize,
    /// With none, every bag has `length` entries.
    starts: Option<Starts>,
    target: Strided,
    table: Strided,
    indices: Strided,
    weights: Option<Strided>,
    divisor: Divisor,
    dtype: DType,
    /// The table's rows, and what is added to a negative index.
    rows: usize,
    wrap: i64,
    has_wide_indices: bool,
    fetches: bool,
    level: Level,
}

impl Bags {
    /// A plan, if the pass's axes are bags, their entries and contiguous columns, in any order.
    pub fn new(pass: &Pass, machine: &Machine) -> Option<Self> {
        let Form { table, weights, divisor } = Form::of(pass)?;
        let (shape @ [_, _, _], &[entry]) = (&pass.plain.shape[..], &pass.reduced[..]) else {
            return None;
        };
        let column = table.strides.iter().position(|&stride| stride == 1)?;
        let bag = (0..3).find(|&axis| axis != entry && axis != column)?;
        let by_role = |strides: &[isize]| [strides[bag], strides[entry], strides[column]];
        let (bags, length, width) = (shape[bag], shape[entry], shape[column]);
        let target = &pass.plain.target;
        let ([lookup], dtype) = (&table.lookups[..], table.dtype) else { return None };
        let &[(rows, pitch)] = &lookup.digits[..] else { return None };
        let is_ragged = pass.segments.is_some();
        let in_sequence = |strides: &[isize]| {
            let leap = if is_ragged { 0 } else { strides[entry] * length as isize };
            by_role(strides) == [leap, strides[entry], 0]
        };
        let is_direct = |access: &Access| access.dtype == dtype && access.lookups.is_empty();
        let fits = matches!(dtype, DType::F32 | DType::F16 | DType::Bf16)
            && (width >= LANES && if is_ragged { bag == 0 } else { bags >= FEWEST_BAGS })
            && (is_direct(target) && by_role(&target.strides)[1..] == [0, 1] && !pass.may_meet())
            && (by_role(&table.strides) == [0, 0, 1] && in_sequence(&lookup.strides))
            && weights.is_none_or(|weights| is_direct(weights) && in_sequence(&weights.strides));
        let strided = |slot, offset, dtype: DType, stride: isize| Strided {
            origin: Origin::new(slot, offset, dtype),
            stride: stride * dtype.size() as isize,
        };
        fits.then(|| Self {
            bags,
            entries: if is_ragged { length } else { bags * length },
            length,
            width,
            starts: Starts::of(pass),
            target: strided(target.slot, target.offset, dtype, target.strides[bag]),
            table: strided(table.slot, table.offset, dtype, pitch),
            indices: strided(lookup.slot, lookup.offset, lookup.dtype, lookup.strides[entry]),
            weights: weights.map(|own| strided(own.slot, own.offset, dtype, own.strides[entry])),
            divisor,
            dtype,
            rows,
            wrap: if lookup.wrap { rows as i64 } else { 0 },
            has_wide_indices: lookup.dtype == DType::I64,
            fetches: rows.saturating_mul(width * dtype.size()) > machine.l2 / 2,
            level: machine.level,
        })
    }

    /// # Safety
    /// As [`crate::Program::run`].
    pub unsafe fn run(&self, slots: Slots) -> Result<(), Error> {
        if let Some(starts) = &self.starts {
            // SAFETY: the caller's promise.
            unsafe { starts.check(slots)? };
        }
        // Threads get even shares of the rows that are read and written, in whole bags.
        let moved = self.entries + self.bags;
        let traffic = moved.saturating_mul(self.width * self.dtype.size());
        Ok(first_error(|report| {
            // SAFETY: the caller's promise, and each bag belongs to one range.
            threads::for_ranges(moved, traffic, |range| unsafe {
                let bags = self.bags_before(slots, range.start)..self.bags_before(slots, range.end);
                report(self.sum(slots, bags));
            });
        })?)
    }

    /// The first entry of a bag, or after the last bag the number of entries.
    #[inline(always)]
    unsafe fn start(&self, slots: Slots, bag: usize) -> usize {
        match &self.starts {
            // SAFETY: the caller's promise.
            Some(starts) => unsafe { starts.edge(slots, bag) },
            None => bag * self.length,
        }
    }

    /// How many bags have begun before this many rows were read or written.
    unsafe fn bags_before(&self, slots: Slots, moved: usize) -> usize {
        let (mut low, mut high) = (0, self.bags);
        while low < high {
            let bag = low.midpoint(high);
            // SAFETY: the caller's promise.
            if unsafe { self.start(slots, bag) } + bag < moved { low = bag + 1 } else { high = bag }
        }
        low
    }

    /// Rows that the registers cannot hold are summed in even parts.
    unsafe fn sum(&self, slots: Slots, bags: Range<usize>) -> Result<(), IndexError> {
        let packs = self.width.div_ceil(LANES);
        let parts = packs.div_ceil(MOST_PACKS);
        let edge = |part: usize| (packs * part / parts * LANES).min(self.width);
        (0..parts).try_for_each(|part| {
            let (bags, columns) = (bags.clone(), edge(part)..edge(part + 1));
            // SAFETY: the caller's promise, and a part has from one pack to the most.
            unsafe {
                match self.dtype {
                    DType::F16 => Sums::<f16>::new(self, slots, bags, columns).run(),
                    DType::Bf16 => Sums::<bf16>::new(self, slots, bags, columns).run(),
                    _ => Sums::<f32>::new(self, slots, bags, columns).run(),
                }
            }
        })
    }
}
