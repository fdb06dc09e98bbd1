//! Reductions of a tile into accumulators: down its rows, or across its columns.
//!
//! Sums and products of `f32` are kept in `f64`. Sums of `f64` keep their rounding errors from one
//! tile to the next, and add them at the end.

use std::marker::PhantomData;

use num_complex::{Complex32 as C32, Complex64 as C64};
use stridebench_kernels::simd::{Isa, prefetch};

use super::arithmetic::{Add, Maximum, Minimum, Mul, widened};
use super::lanes::{LANES, Lane, Pack, fetch, keep_loop, lanes, load, load_first, store};
use super::map::{Primitive, declare};
use crate::step::{Detail, Frame, Kernel, Step};

pub trait Fold {
    type In: Lane;
    type Wide: Lane;
    type Join: Primitive<In = Self::Wide, Third = (), Out = Self::Wide>;
    const IDENTITY: Self::Wide;
    const KEEPS_ERRORS: bool = false;

    fn widen(x: Self::In) -> Self::Wide;

    /// Adds to `errors` what was lost when `total` was computed as `x + y`.
    #[inline(always)]
    fn lost(_x: Self::Wide, _y: Self::Wide, _total: Self::Wide, errors: Self::Wide) -> Self::Wide {
        errors
    }

    #[inline(always)]
    fn corrected(total: Self::Wide, _errors: Self::Wide) -> Self::Wide {
        total
    }
}

declare!(Sum Prod Max Min);

macro_rules! fold {
    ($name:ident, $join:ident, $($in:ty => $wide:ty, $widen:expr, $identity:expr $(, {$($more:item)*})?;)*) => {$(
        impl Fold for $name<$in> {
            type In = $in;
            type Wide = $wide;
            type Join = $join<$wide>;
            const IDENTITY: $wide = $identity;

            #[inline(always)]
            fn widen(x: $in) -> $wide {
                $widen(x)
            }

            $($($more)*)?
        }
    )*};
}

/// Knuth's error of a sum.
#[inline(always)]
fn error<T: Copy + std::ops::Add<Output = T> + std::ops::Sub<Output = T>>(
    x: T,
    y: T,
    total: T,
) -> T {
    let taken = total - x;
    (x - (total - taken)) + (y - taken)
}

/// Once a sum is not finite, its error is NaN.
#[inline(always)]
fn corrected(total: f64, errors: f64) -> f64 {
    if errors.is_nan() { total } else { total + errors }
}

use std::convert::identity as same;

fold! { Sum, Add,
    f32 => f64, f64::from, 0.0;
    C32 => C64, widened, C64::ZERO;
    i32 => i32, same, 0;
    i64 => i64, same, 0;
    f64 => f64, same, 0.0, {
        const KEEPS_ERRORS: bool = true;
        #[inline(always)]
        fn lost(x: f64, y: f64, total: f64, errors: f64) -> f64 {
            errors + error(x, y, total)
        }
        #[inline(always)]
        fn corrected(total: f64, errors: f64) -> f64 {
            corrected(total, errors)
        }
    };
    C64 => C64, same, C64::ZERO, {
        const KEEPS_ERRORS: bool = true;
        #[inline(always)]
        fn lost(x: C64, y: C64, total: C64, errors: C64) -> C64 {
            errors + error(x, y, total)
        }
        #[inline(always)]
        fn corrected(total: C64, errors: C64) -> C64 {
            C64::new(corrected(total.re, errors.re), corrected(total.im, errors.im))
        }
    };
}
fold! { Prod, Mul,
    f32 => f64, f64::from, 1.0;
    f64 => f64, same, 1.0;
    C32 => C64, widened, C64::ONE;
    C64 => C64, same, C64::ONE;
    i32 => i32, same, 1;
    i64 => i64, same, 1;
}
fold! { Max, Maximum,
    f32 => f32, same, f32::NEG_INFINITY;
    f64 => f64, same, f64::NEG_INFINITY;
    i32 => i32, same, i32::MIN;
    i64 => i64, same, i64::MIN;
}
fold! { Min, Minimum,
    f32 => f32, same, f32::INFINITY;
    f64 => f64, same, f64::INFINITY;
    i32 => i32, same, i32::MAX;
    i64 => i64, same, i64::MAX;
}

#[inline(always)]
fn join<S: Isa, F: Fold>(x: Pack<F::Wide>, y: Pack<F::Wide>) -> Pack<F::Wide> {
    F::Join::pack::<S>(x, y, [(); LANES])
}

/// A pack of the value, widened. It prefetches the same pack of the next tile.
#[inline(always)]
unsafe fn take<F: Fold>(from: *const u8, ahead: isize) -> Pack<F::Wide> {
    fetch::<F::In>(from.wrapping_offset(ahead));
    // SAFETY: the caller passes a whole pack.
    let pack = unsafe { load::<F::In>(from) };
    lanes!(k => F::widen(pack[k]))
}

/// The same with only `count` lanes. The others are zero.
#[inline(always)]
unsafe fn take_first<S: Isa, F: Fold>(
    from: *const u8,
    count: usize,
    ahead: isize,
) -> Pack<F::Wide> {
    prefetch(from.wrapping_offset(ahead).wrapping_add(count * size_of::<F::In>() - 1));
    // SAFETY: the caller passes that many lanes.
    let pack = unsafe { load_first::<S, F::In>(from, count) };
    lanes!(k => F::widen(pack[k]))
}

/// The value, how far on the next tile has it, the accumulators and their errors; and whether the
/// step starts and ends them.
#[inline(always)]
unsafe fn parts(step: &Step, frame: &Frame) -> (*const u8, isize, [*mut u8; 2], bool, bool) {
    let (Detail::Fold { first, last }, value) = (&step.detail, &step.args[0]) else {
        unreachable!("the step is a fold")
    };
    // SAFETY: the kernel's promise.
    unsafe {
        let ahead = frame.next.at(value.entry) - frame.tile.at(value.entry);
        (
            frame.address(value),
            ahead,
            [frame.address(&step.out), frame.address(&step.args[1])],
            *first,
            *last,
        )
    }
}

/// One accumulator for each column.
pub struct Down<F>(PhantomData<F>);

impl<F: Fold> Kernel for Down<F> {
    #[inline(always)]
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame) {
        let ((rows, columns), value) = (frame.extents(step.span), step.args[0]);
        // SAFETY: the value has these rows and columns; buffers have room for one pack more.
        unsafe {
            let (mut top, ahead, [mut totals, mut errors], first, last) = parts(step, frame);
            for column in (0..columns).step_by(LANES) {
                let (mut from, mut part) = (top, [F::IDENTITY; LANES]);
                if column + LANES <= columns {
                    for _ in 0..rows {
                        keep_loop();
                        part = join::<S, F>(part, take::<F>(from, ahead));
                        from = from.wrapping_offset(value.pitch);
                    }
                } else {
                    for _ in 0..rows {
                        keep_loop();
                        // Spare lanes may be in use for other points, when a flat tile is short.
                        part = join::<S, F>(part, padded::<S, F>(from, columns - column, ahead));
                        from = from.wrapping_offset(value.pitch);
                    }
                }
                let mut lost = [F::IDENTITY; LANES];
                if !first {
                    let old = load::<F::Wide>(totals);
                    let new = join::<S, F>(old, part);
                    if F::KEEPS_ERRORS {
                        let before = load::<F::Wide>(errors);
                        lost = lanes!(k => F::lost(old[k], part[k], new[k], before[k]));
                    }
                    part = if last { lanes!(k => F::corrected(new[k], lost[k])) } else { new };
                }
                store(totals, part);
                // They are also cleared for a narrower type's sum, which starts as this one.
                if F::KEEPS_ERRORS && !last {
                    store(errors, lost);
                }
                top = top.wrapping_offset(value.step);
                (totals, errors) = (totals.add(size_of_val(&part)), errors.add(size_of_val(&part)));
            }
        }
    }
}

/// The first `count` lanes, and the identity in the others.
#[inline(always)]
unsafe fn padded<S: Isa, F: Fold>(from: *const u8, count: usize, ahead: isize) -> Pack<F::Wide> {
    // SAFETY: the caller's promise.
    let pack = unsafe { take_first::<S, F>(from, count, ahead) };
    lanes!(k => if (k as u32) < count as u32 { pack[k] } else { F::IDENTITY })
}

/// One accumulator for each row, or with no pitch one for them all.
pub struct Across<F>(PhantomData<F>);

impl<F: Fold> Kernel for Across<F> {
    #[inline(always)]
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame) {
        let ((rows, columns), value, pitch) =
            (frame.extents(step.span), step.args[0], step.out.pitch);
        // SAFETY: the value has these rows and columns, and there are these accumulators.
        unsafe {
            let (mut start, ahead, [mut total, mut errors], first, last) = parts(step, frame);
            for row in 0..rows {
                let mut part = along::<S, F>(start, value.step, columns, ahead);
                let mut lost = F::IDENTITY;
                if !first || (pitch == 0 && row > 0) {
                    let old = *total.cast::<F::Wide>();
                    let new = F::Join::one::<S>(old, part, ());
                    lost = F::lost(old, part, new, *errors.cast());
                    part = if last && row + 1 == rows { F::corrected(new, lost) } else { new };
                }
                *total.cast() = part;
                if F::KEEPS_ERRORS {
                    *errors.cast() = lost;
                }
                start = start.wrapping_offset(value.pitch);
                (total, errors) = (total.offset(pitch), errors.offset(pitch));
            }
        }
    }
}

/// The reduction of one row.
#[inline(always)]
unsafe fn along<S: Isa, F: Fold>(
    mut from: *const u8,
    step: isize,
    columns: usize,
    ahead: isize,
) -> F::Wide {
    let [mut even, mut odd] = [[F::IDENTITY; LANES]; 2];
    // SAFETY: the caller passes a row of that many columns.
    unsafe {
        for _ in 0..columns / (2 * LANES) {
            keep_loop();
            even = join::<S, F>(even, take::<F>(from, ahead));
            odd = join::<S, F>(odd, take::<F>(from.offset(step), ahead));
            from = from.wrapping_offset(2 * step);
        }
        if columns & LANES != 0 {
            even = join::<S, F>(even, take::<F>(from, ahead));
            from = from.wrapping_offset(step);
        }
        if !columns.is_multiple_of(LANES) {
            odd = join::<S, F>(odd, padded::<S, F>(from, columns % LANES, ahead));
        }
    }
    let mut all = join::<S, F>(even, odd);
    for half in [8, 4, 2, 1] {
        all = join::<S, F>(all, lanes!(k => all[k ^ half]));
    }
    all[0]
}
