//! The kernel for rows in which each element has its own index.
//!
//! It is scalar: on Zen 5 the gather instruction took 1.7 times as long as separate loads.

use std::marker::PhantomData;

use super::index::{Bounds, Index};
use crate::axes::{Axis, LINE, each};
use crate::element::Element;
use crate::formula::{Formula, Spec, specialised};
use crate::rows::{self, Ahead, RowShape, Rows};
use crate::simd::{Isa, Job, Portable, prefetch_range};
use crate::writer::Holding;
use crate::{Combine, DType, Flip, IndexError, Level};

/// Bytes of a row that are done between two prefetches, and staged if they are streamed.
const PIECE: usize = 16 * LINE;
/// Rows that go together: as many as the registers can address.
const TOGETHER: usize = 4;
/// Rows up to this long go together when they share indices. Four longer ones crowd L1's sets.
const SHARED_ROW: usize = 4 << 10;
/// The updates of each bin, on average, that repay clearing and adding its private copies.
const UPDATES_PER_BIN: usize = 16;

pub struct Lanes {
    pub index: Index,
    style: Style,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// A row at a time, in pieces.
    Single,
    /// Short rows with the same indices go together, and check each index once.
    Shared,
    /// A sum into so few bins that each update would wait for the last one to the same bin. Parts
    /// of the row go into private copies of the bins instead, which are added up at its end.
    Histogram,
}

/// Where the target, the source and the indices of a run of elements start.
type Start = [*mut u8; 3];

#[repr(align(64))]
struct Stage([u8; PIECE]);

impl Lanes {
    /// `table_bytes` is the part of the table that one row can reach.
    pub fn new(index: Index, spec: Spec, row: &Axis, table_bytes: usize) -> Self {
        let size = spec.dtype.size();
        let bins =
            spec.combine == Combine::Add && row.strides[0] == 0 && index.stride() == size as isize;
        let busy = row.extent >= UPDATES_PER_BIN * index.bounds.extent.max(LINE / size);
        let style = if bins && busy && table_bytes <= PIECE {
            Style::Histogram
        } else if table_bytes.max(row.extent * size) <= SHARED_ROW {
            Style::Shared
        } else {
            Style::Single
        };
        Self { index, style }
    }

    pub fn rows_at_once(&self) -> usize {
        if self.style == Style::Shared { TOGETHER } else { 1 }
    }

    /// The third operand of `rows` holds the indices. `spans` are the bytes to prefetch of a row.
    ///
    /// # Safety
    /// Every row is valid for any index in range. If `stream`, the target's rows are contiguous.
    pub unsafe fn run(
        &self,
        spec: Spec,
        rows: &Rows,
        row: &Axis,
        spans: [usize; 3],
        stream: Option<Holding>,
    ) -> Result<(), IndexError> {
        let (index, size) = (&self.index, spec.dtype.size());
        let strides = [row.strides[0], row.strides[1], index.size() as isize];
        let steps =
            Steps { level: spec.level, strides, step: index.stride(), bounds: index.bounds };
        let loops = Loops::of(spec, index);
        let pieces =
            if self.style == Style::Single { row.extent.div_ceil(PIECE / size) } else { 1 };
        let fetched = each(|k| spans[k].div_ceil(pieces));
        let fetch = |number: usize, piece: usize| {
            for k in (0..3).filter(|&k| rows.ahead.wanted[k] && piece * fetched[k] < spans[k]) {
                // SAFETY: the row exists.
                prefetch_range(
                    unsafe { rows.coming(number) }[k].wrapping_add(piece * fetched[k]),
                    fetched[k],
                );
            }
        };
        let (mut number, mut stage) = (0, Stage([0; PIECE]));
        // SAFETY: the caller's promise; a piece fits the stage.
        unsafe {
            while number < rows.count {
                let group = rows.offsets[2][number..rows.count].first_chunk::<TOGETHER>();
                if self.style == Style::Shared
                    && group.is_some_and(|all| all.iter().all(|at| *at == all[0]))
                {
                    let mut starts = [rows.at(number); TOGETHER];
                    for start in &mut starts {
                        fetch(number, 0);
                        (*start, number) = (rows.at(number), number + 1);
                    }
                    (loops.shared)(&steps, &starts, row.extent)?;
                    continue;
                }
                let (start, length) =
                    (rows.at(number), if pieces == 1 { row.extent } else { PIECE / size });
                for piece in 0..pieces {
                    fetch(number, piece);
                    let (mut at, count) = (
                        steps.advance(start, piece * length),
                        length.min(row.extent - piece * length),
                    );
                    if self.style == Style::Histogram {
                        histogram(spec, &loops, &steps, at, count)?;
                    } else if stream.is_some() {
                        let bases =
                            [std::mem::replace(&mut at[0], stage.0.as_mut_ptr()), at[0], at[0]];
                        (loops.single)(&steps, &[at], count)?;
                        one_row(spec, bases, count * size, stream);
                    } else {
                        (loops.single)(&steps, &[at], count)?;
                    }
                }
                number += 1;
            }
        }
        Ok(())
    }
}

/// Needs a contiguous table of at most [`PIECE`] bytes.
unsafe fn histogram(
    spec: Spec,
    loops: &Loops,
    steps: &Steps,
    start: Start,
    count: usize,
) -> Result<(), IndexError> {
    let mut copies = [const { Stage([0; PIECE]) }; TOGETHER];
    let (part, bytes) = (count / TOGETHER, steps.bounds.extent * spec.dtype.size());
    let starts = std::array::from_fn(|k| {
        let [_, source, indices] = steps.advance(start, k * part);
        [copies[k].0.as_mut_ptr(), source, indices]
    });
    // SAFETY: the parts and the rest make up the row, and each copy has room for the table.
    unsafe {
        (loops.apart)(steps, &starts, part)?;
        (loops.single)(steps, &[steps.advance(start, TOGETHER * part)], count % TOGETHER)?;
        starts.iter().for_each(|[copy, ..]| one_row(spec, [start[0], *copy, *copy], bytes, None));
    }
    Ok(())
}

#[inline(never)]
unsafe fn one_row(spec: Spec, bases: Start, bytes: usize, stream: Option<Holding>) {
    let ahead = Ahead { wanted: [false; 3], bases, lead: 0 };
    let rows = Rows { count: 1, bases, offsets: [&[0]; 3], ahead };
    // SAFETY: the caller's promise.
    unsafe { rows::run(spec, &rows, RowShape { bytes, splat: [false; 2], stream }) }
}

#[derive(Clone, Copy)]
struct Steps {
    level: Level,
    /// From one element of a row to the next.
    strides: [isize; 3],
    /// From one position in the table to the next.
    step: isize,
    bounds: Bounds,
}

impl Steps {
    #[inline(always)]
    fn advance(&self, start: Start, lanes: usize) -> Start {
        each(|k| start[k].wrapping_offset(lanes as isize * self.strides[k]))
    }
}

type Loop<const N: usize> = unsafe fn(&Steps, &[Start; N], usize) -> Result<(), IndexError>;

/// The innermost loops. As functions of their own they have the registers to themselves.
struct Loops {
    single: Loop<1>,
    /// Runs that have the same indices.
    shared: Loop<TOGETHER>,
    /// Runs that each have their own.
    apart: Loop<TOGETHER>,
}

impl Loops {
    fn of(spec: Spec, index: &Index) -> Self {
        specialised!(spec, T, F => match (index.operand == 0, index.wide) {
            (false, _) if F::COMBINE != Combine::Set || F::PRODUCT => unreachable!("reads only store"),
            (true, _) if F::COMBINE == Combine::Divide || F::PRODUCT => unreachable!("writes take one factor"),
            (false, false) => Self::typed::<T, F, i32, 1>(),
            (false, true) => Self::typed::<T, F, i64, 1>(),
            (true, false) => Self::typed::<T, F, i32, 0>(),
            (true, true) => Self::typed::<T, F, i64, 0>(),
        })
    }

    fn typed<T: Element, F: Formula, I: Copy + Into<i64>, const TABLE: usize>() -> Self {
        let shared = Runs::<T, F, I, TABLE, TOGETHER, true>::start;
        let apart = match F::COMBINE {
            Combine::Add => Runs::<T, F, I, TABLE, TOGETHER, false>::start,
            _ => |_: &_, _: &_, _| unreachable!("only sums go into private bins"),
        };
        Self { single: Runs::<T, F, I, TABLE, 1, true>::start, shared, apart }
    }
}

/// `N` runs of `count` elements, in which operand `TABLE` is the indexed one.
struct Runs<T, F, I, const TABLE: usize, const N: usize, const SHARED: bool> {
    steps: Steps,
    starts: [Start; N],
    count: usize,
    types: PhantomData<(T, F, I)>,
}

impl<
    T: Element,
    F: Formula,
    I: Copy + Into<i64>,
    const TABLE: usize,
    const N: usize,
    const SHARED: bool,
> Job for Runs<T, F, I, TABLE, N, SHARED>
{
    type Output = Result<(), IndexError>;

    #[inline(always)]
    unsafe fn run<S: Isa>(self) -> Self::Output {
        let (steps, size) = (self.steps, size_of::<T>() as isize);
        let usual = [size * TABLE as isize, size * (1 - TABLE as isize), size_of::<I>() as isize];
        // SAFETY: the caller's promise. With constant strides the usual case, a contiguous last
        // axis, is a few instructions an element.
        unsafe {
            if steps.strides == usual && steps.step == size {
                self.lanes(Steps { strides: usual, step: size, ..steps })
            } else {
                self.lanes(Steps {
                    strides: [steps.strides[0], steps.strides[1], usual[2]],
                    ..steps
                })
            }
        }
    }
}

impl<
    T: Element,
    F: Formula,
    I: Copy + Into<i64>,
    const TABLE: usize,
    const N: usize,
    const SHARED: bool,
> Runs<T, F, I, TABLE, N, SHARED>
{
    unsafe fn start(steps: &Steps, starts: &[Start; N], count: usize) -> Result<(), IndexError> {
        let job = Self { steps: *steps, starts: *starts, count, types: PhantomData };
        // SAFETY: the caller's promise. Only f16's conversions gain from an instruction set.
        unsafe {
            if T::DTYPE == DType::F16 && F::ARITH.is_some() {
                steps.level.run(job)
            } else {
                job.run::<Portable>()
            }
        }
    }

    #[inline(always)]
    unsafe fn lanes(&self, steps: Steps) -> Result<(), IndexError> {
        let mut lane = 0;
        // SAFETY: the lanes are below `count`.
        unsafe {
            // The compiler does not unroll a loop that can leave early. The indices come first,
            // since a processor may hold a load back until it knows where earlier stores go.
            while N == 1 && lane + 4 <= self.count {
                let positions = [
                    self.position(&steps, 0, lane)?,
                    self.position(&steps, 0, lane + 1)?,
                    self.position(&steps, 0, lane + 2)?,
                    self.position(&steps, 0, lane + 3)?,
                ];
                for position in positions {
                    self.point(&steps, 0, lane, position);
                    lane += 1;
                }
            }
            for lane in lane..self.count {
                let mut position = 0;
                for run in 0..N {
                    if run == 0 || !SHARED {
                        position = self.position(&steps, run, lane)?;
                    }
                    self.point(&steps, run, lane, position);
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn position(&self, steps: &Steps, run: usize, lane: usize) -> Result<usize, IndexError> {
        // SAFETY: the lane exists.
        let value: i64 = unsafe { *steps.advance(self.starts[run], lane)[2].cast::<I>() }.into();
        let plain = (value as usize) < steps.bounds.extent;
        if plain { Ok(value as usize) } else { steps.bounds.checked(value) }
    }

    #[inline(always)]
    unsafe fn point(&self, steps: &Steps, run: usize, lane: usize, position: usize) {
        let mut at = steps.advance(self.starts[run], lane);
        at[TABLE] = at[TABLE].wrapping_offset(position as isize * steps.step);
        // SAFETY: the lane exists, and its position is checked.
        unsafe { F::point::<T>(at, [Flip::default(); 2]) };
    }
}
