//! Reductions of a tile into accumulators: down its rows, or across its columns.

use std::marker::PhantomData;

use stridebench_kernels::DType;
use stridebench_kernels::axes::LINE;
use stridebench_kernels::simd::{Isa, Set, prefetch};
use stridebench_kernels::square::{Square, transpose};

use super::lanes::{LANES, keep_loop};
use super::map::Primitive;
use super::reductions::Fold;
#[cfg(target_arch = "x86_64")]
use super::vectors;
use crate::Reduction;
use crate::step::{Detail, Folding, Frame, Kernel, Rough, Step};

/// A line of accumulators with `$value` in each `$lane`, where each of `$line` is an array of them.
/// Between operations they stay vectors, or the compiler would split them to suit what ends a row.
macro_rules! line {
    ($lane:ident, $($line:ident),* => $value:expr) => {{
        let mut result = std::mem::zeroed::<S::Line>();
        $(let $line = std::slice::from_raw_parts((&raw const $line).cast::<F::Wide>(), F::WIDTH);)*
        #[allow(clippy::needless_range_loop, reason = "the value indexes other lines")]
        for $lane in 0..F::WIDTH {
            (&raw mut result).cast::<F::Wide>().add($lane).write($value);
        }
        result
    }};
}

/// Operations on lines of accumulators.
///
/// # Safety
/// Each needs the processor to have `S`, and the memory that it names to be valid.
struct Lines<S, F>(PhantomData<(S, F)>);

#[allow(unsafe_op_in_unsafe_fn, reason = "every line is under the type's contract")]
impl<S: Isa, F: Fold> Lines<S, F> {
    #[inline(always)]
    unsafe fn identity() -> S::Line {
        line!(_k, => F::IDENTITY)
    }

    #[inline(always)]
    unsafe fn join(x: S::Line, y: S::Line) -> S::Line {
        // Left to itself, the compiler takes accumulators apart in the middle of a loop.
        #[cfg(target_arch = "x86_64")]
        if let Some(line) = vectors::join::<S>(F::JOIN, x, y) {
            return line;
        }
        line!(k, x, y => F::Join::one::<S>(x[k], y[k], ()))
    }

    /// A line's worth of the value. It prefetches the same of the next tile.
    #[inline(always)]
    unsafe fn take(from: *const u8, ahead: Option<isize>) -> S::Line {
        if let Some(ahead) = ahead {
            prefetch(from.wrapping_offset(ahead));
        }
        if size_of::<F::In>() == size_of::<F::Wide>() {
            return S::load(from);
        }
        // The others are `f32`, or pairs of them.
        #[cfg(target_arch = "x86_64")]
        if S::SET == Set::Avx512 {
            use std::arch::x86_64::{_mm256_loadu_ps, _mm512_cvtps_pd};
            return std::mem::transmute_copy(&_mm512_cvtps_pd(_mm256_loadu_ps(from.cast())));
        }
        std::mem::transmute_copy(&from.cast::<[f32; LINE / 8]>().read_unaligned().map(f64::from))
    }

    /// The same with only `count` lanes, and the identity in the others.
    #[inline(always)]
    unsafe fn take_first(from: *const u8, count: usize, ahead: isize) -> S::Line {
        let bytes = count * size_of::<F::In>();
        prefetch(from.wrapping_offset(ahead).wrapping_add(bytes - 1));
        let part = S::load_part(from, 0..bytes);
        S::splice(
            Self::take((&raw const part).cast(), None),
            Self::identity(),
            count * size_of::<F::Wide>(),
        )
    }

    /// Joins a tile's line to the accumulators at an offset.
    #[inline(always)]
    unsafe fn accumulate(parts: &Parts, offset: usize, mut part: S::Line) {
        let (totals, errors) = (parts.totals.add(offset), parts.errors.add(offset));
        let mut lost = Self::identity();
        if !parts.first {
            let old = S::load(totals);
            let mut new = Self::join(old, part);
            if F::KEEPS_ERRORS {
                let before = S::load(errors);
                lost =
                    line!(k, old, part, new, before => F::lost(old[k], part[k], new[k], before[k]));
                if parts.last {
                    new = line!(k, new, lost => F::corrected(new[k], lost[k]));
                }
            }
            part = new;
        }
        S::store(totals, part);
        if F::KEEPS_ERRORS && !parts.last {
            S::store(errors, lost);
        }
    }

    /// Reduces the columns from `done` on, which start `top` bytes into a row, `N` lines at a time.
    #[inline(always)]
    unsafe fn down<const N: usize>(parts: &Parts, top: &mut isize, done: &mut usize) {
        while *done + N * F::WIDTH <= parts.columns {
            let [mut chains, mut aside] = [[Self::identity(); N]; 2];
            for row in 0..parts.rows {
                keep_loop();
                Self::carry(row, &mut chains, &mut aside);
                let (from, ahead) = parts.row(row, *top);
                for (k, chain) in chains.iter_mut().enumerate() {
                    let line = Self::take(
                        from.offset(k as isize * parts.step),
                        Self::starts_line(k, ahead),
                    );
                    *chain = Self::join(*chain, line);
                }
            }
            Self::carry(RUN, &mut chains, &mut aside);
            for chain in if F::KEEPS_ERRORS { aside } else { chains } {
                Self::accumulate(parts, *done * size_of::<F::Wide>(), chain);
                (*top, *done) = (*top + parts.step, *done + F::WIDTH);
            }
        }
    }

    /// A line whose lanes together have the reduction of a row.
    #[inline(always)]
    unsafe fn along(mut from: *const u8, parts: &Parts) -> S::Line {
        let (mut all, mut rest, &Parts { step, ahead, .. }) =
            (Self::identity(), parts.columns, parts);
        #[cfg(target_arch = "x86_64")]
        if let Some(rough) = parts.rough
            && size_of::<F::In>() == 4
            && F::JOIN == (Reduction::Sum, DType::F64)
            && S::SET == Set::Avx512
        {
            return std::mem::transmute_copy(&vectors::rough_sum(
                from,
                2 * step,
                rest,
                ahead,
                rough,
            ));
        }
        if rest >= CHAINS * F::WIDTH {
            let (mut chains, mut done, mut count) = ([all; CHAINS], [all; CHAINS], 0);
            while rest >= CHAINS * F::WIDTH {
                keep_loop();
                Self::carry(count, &mut chains, &mut done);
                count += 1;
                for (k, chain) in chains.iter_mut().enumerate() {
                    *chain = Self::join(*chain, Self::take(from, Self::starts_line(k, ahead)));
                    from = from.wrapping_offset(step);
                }
                rest -= CHAINS * F::WIDTH;
            }
            Self::carry(RUN, &mut chains, &mut done);
            let chains = if F::KEEPS_ERRORS { done } else { chains };
            all = Self::join(Self::join(chains[0], chains[1]), Self::join(chains[2], chains[3]));
        }
        while rest >= F::WIDTH {
            keep_loop();
            all = Self::join(all, Self::take(from, Some(ahead)));
            (from, rest) = (from.wrapping_offset(step), rest - F::WIDTH);
        }
        if rest > 0 { Self::join(all, Self::take_first(from, rest, ahead)) } else { all }
    }

    /// Where accumulators are no wider than the terms, sets their sums aside after each run of them.
    #[inline(always)]
    unsafe fn carry<const N: usize>(
        count: usize,
        chains: &mut [S::Line; N],
        done: &mut [S::Line; N],
    ) {
        if F::KEEPS_ERRORS && count.is_multiple_of(RUN) && count > 0 {
            for (chain, done) in chains.iter_mut().zip(done) {
                (*done, *chain) = (Self::join(*done, *chain), Self::identity());
            }
        }
    }

    /// One prefetch serves a line of memory, which may fill two of accumulators.
    #[inline(always)]
    fn starts_line(k: usize, ahead: isize) -> Option<isize> {
        if k.is_multiple_of(size_of::<F::Wide>() / size_of::<F::In>()) { Some(ahead) } else { None }
    }
}

/// Lines of accumulators that are worked on together, to hide the latency of each.
const CHAINS: usize = 4;
/// The terms that are added one after another before their sum is set aside, as in PyTorch.
const RUN: usize = 16;

struct Parts {
    rows: usize,
    columns: usize,
    /// The value's address, pitch and step for a line of accumulators, and how far on the next
    /// tile has it.
    from: *const u8,
    pitch: isize,
    step: isize,
    ahead: isize,
    /// The same for the first row.
    first_ahead: isize,
    totals: *mut u8,
    errors: *mut u8,
    first: bool,
    last: bool,
    rough: Option<Rough>,
    /// The address of each row and of what to prefetch meanwhile, if they are not a pitch apart.
    tables: Option<[*mut isize; 2]>,
}

impl Parts {
    #[inline(always)]
    unsafe fn of(step: &Step, frame: &Frame, width: usize) -> Self {
        let (&Detail::Fold(Folding { first, last, rough, rows: ref lines, shuffled }), value) =
            (&step.detail, &step.args[0])
        else {
            unreachable!("the step is a fold")
        };
        let (mut rows, columns) = frame.extents(step.span);
        // SAFETY: the kernel's promise.
        unsafe {
            if let Some(operand) = lines {
                rows = operand.locate(frame, false).lines.len();
            }
            let (from, ahead) =
                (frame.address(value), frame.next.at(value.entry) - frame.tile.at(value.entry));
            let further = |entry| 2 * frame.next.at(entry) - frame.tile.at(entry) - from as isize;
            Self {
                first_ahead: shuffled.map_or(ahead, further),
                rough,
                tables: lines.is_some().then_some([frame.tables[0], frame.tables[1]]),
                rows,
                columns,
                from,
                pitch: value.pitch,
                step: value.step >> (LANES / width).ilog2(),
                ahead,
                totals: frame.address(&step.out),
                errors: frame.address(&step.args[1]),
                first,
                last,
            }
        }
    }

    /// The address of some bytes into a row, and how far on to prefetch.
    #[inline(always)]
    unsafe fn row(&self, row: usize, bytes: isize) -> (*const u8, isize) {
        match self.tables {
            // SAFETY: the tables have each row.
            Some([own, coming]) => unsafe {
                ((*own.add(row) + bytes) as _, *coming.add(row) - *own.add(row))
            },
            None => (
                self.from.wrapping_offset(row as isize * self.pitch + bytes),
                if row == 0 { self.first_ahead } else { self.ahead },
            ),
        }
    }
}

/// One accumulator for each column.
pub struct Down<F>(PhantomData<F>);

impl<F: Fold> Kernel for Down<F> {
    #[inline(always)]
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame) {
        // SAFETY: the value has these rows and columns; buffers have room for one pack more.
        unsafe {
            let parts @ Parts { rows, columns, step, .. } = Parts::of(step, frame, F::WIDTH);
            let (mut top, mut done) = (0, 0);
            #[cfg(target_arch = "x86_64")]
            if let Some(rough) = parts.rough
                && size_of::<F::In>() == 4
                && F::JOIN == (Reduction::Sum, DType::F64)
                && S::SET == Set::Avx512
            {
                while done < columns {
                    let (row, count) = (|row| parts.row(row, top), columns - done);
                    // Whole packs get a loop of their own, with no masks.
                    let lines = match count < 4 * LANES {
                        true => vectors::rough_down(row, rows, 2 * step, count, rough),
                        false => vectors::rough_down(row, rows, 2 * step, 4 * LANES, rough),
                    };
                    for line in lines {
                        if done < columns {
                            let line = std::mem::transmute_copy(&line);
                            Lines::<S, F>::accumulate(&parts, done * size_of::<F::Wide>(), line);
                        }
                        (top, done) = (top + step, done + F::WIDTH);
                    }
                }
                return;
            }
            // Rows at indices are best read whole and in order, as they were prefetched.
            if parts.tables.is_some() && S::SET == Set::Avx512 && size_of::<F::In>() == 4 {
                Lines::<S, F>::down::<16>(&parts, &mut top, &mut done);
                Lines::<S, F>::down::<8>(&parts, &mut top, &mut done);
            }
            Lines::<S, F>::down::<CHAINS>(&parts, &mut top, &mut done);
            while done < columns {
                let [mut line, mut aside] = [[Lines::<S, F>::identity()]; 2];
                for row in 0..rows {
                    keep_loop();
                    Lines::<S, F>::carry(row, &mut line, &mut aside);
                    let (from, ahead) = parts.row(row, top);
                    let count = (columns - done).min(F::WIDTH);
                    line[0] =
                        Lines::<S, F>::join(line[0], Lines::<S, F>::take_first(from, count, ahead));
                }
                Lines::<S, F>::carry(RUN, &mut line, &mut aside);
                let [line] = if F::KEEPS_ERRORS { aside } else { line };
                Lines::<S, F>::accumulate(&parts, done * size_of::<F::Wide>(), line);
                (top, done) = (top + step, done + F::WIDTH);
            }
        }
    }
}

/// One accumulator for each row, or with no pitch one for them all.
pub struct Across<F>(PhantomData<F>);

impl<F: Fold> Kernel for Across<F> {
    #[inline(always)]
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame) {
        // SAFETY: the value has these rows and columns; buffers have room for one pack more.
        unsafe {
            let (parts, identity) = (Parts::of(step, frame, F::WIDTH), Lines::<S, F>::identity());
            let (results, each) =
                if step.out.pitch == 0 { (1, parts.rows) } else { (parts.rows, 1) };
            let (mut from, mut lines) = (parts.from, [identity; LANES]);
            // A square of the rows' lines is transposed, so that one line ends them all.
            for first in (0..results).step_by(F::WIDTH) {
                for line in &mut lines[..(results - first).min(F::WIDTH)] {
                    let mut all = identity;
                    for _ in 0..each {
                        keep_loop();
                        all = Lines::<S, F>::join(all, Lines::<S, F>::along(from, &parts));
                        from = from.wrapping_offset(parts.pitch);
                    }
                    *line = all;
                }
                transpose::<S>(size_of::<F::Wide>(), InPlace(lines.as_mut_ptr().cast()));
                let mut columns = lines;
                for level in (0..F::WIDTH.ilog2()).rev() {
                    for k in 0..1 << level {
                        columns[k] = Lines::<S, F>::join(columns[k], columns[k + (1 << level)]);
                    }
                }
                Lines::<S, F>::accumulate(&parts, first * size_of::<F::Wide>(), columns[0]);
            }
        }
    }
}

/// A square of lines that follow each other. Every row is read before a column is written.
struct InPlace(*mut u8);

impl<S: Isa> Square<S> for InPlace {
    #[inline(always)]
    unsafe fn row(&self, row: usize) -> S::Line {
        // SAFETY: the square has this line.
        unsafe { S::load(self.0.add(row * LINE)) }
    }

    #[inline(always)]
    unsafe fn column(&self, column: usize, line: S::Line) {
        // SAFETY: as above.
        unsafe { S::store(self.0.add(column * LINE), line) }
    }
}
