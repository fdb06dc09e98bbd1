//! The kernels for rows that are too narrow, or too scattered, for vectors.

use std::marker::PhantomData;

use crate::axes::{Axis, LINE, each};
use crate::element::{Arith, Element};
use crate::formula::{Formula, Spec, specialised};
use crate::rows::Rows;
use crate::simd::{Isa, Job, prefetch, prefetch_range};
use crate::{Combine, DType, Flip};

/// Copies rows of less than a line, as two moves that overlap.
///
/// # Safety
/// Every row is valid.
pub unsafe fn narrow(rows: &Rows, bytes: usize) {
    unsafe fn run<const MOVE: usize>(rows: Rows, bytes: usize) {
        for index in 0..rows.count {
            for k in (0..2).filter(|&k| rows.ahead.wanted[k]) {
                // SAFETY: the row exists.
                let start = unsafe { rows.coming(index) }[k];
                prefetch(start);
                prefetch(start.wrapping_add(bytes - 1));
            }
            // SAFETY: the caller's promise, and `MOVE` is at most `bytes`.
            unsafe {
                let [to, from, _] = rows.at(index);
                let (first, last) =
                    (*from.cast::<[u8; MOVE]>(), *from.add(bytes - MOVE).cast::<[u8; MOVE]>());
                (*to.cast(), *to.add(bytes - MOVE).cast()) = (first, last);
            }
        }
    }
    let run = match bytes {
        ..8 => run::<4>,
        8..16 => run::<8>,
        16..32 => run::<16>,
        32.. => run::<32>,
    };
    assert!((4..LINE).contains(&bytes));
    // SAFETY: the caller's promise.
    unsafe { run(*rows, bytes) }
}

/// Rows with any strides, down to single elements. `spans` are the bytes to prefetch of a row.
///
/// # Safety
/// Every row is valid.
pub unsafe fn strided(spec: Spec, rows: &Rows, row: &Axis, flips: [Flip; 2], spans: [usize; 3]) {
    let (count, strides) = (row.extent, each(|k| row.strides[k]));
    // SAFETY: the caller's promise.
    unsafe {
        specialised!(spec, T, F => spec.level.run(Strided { rows: *rows, count, strides, flips, spans, types: PhantomData::<(T, F)> }))
    }
}

struct Strided<'a, T, F> {
    rows: Rows<'a>,
    count: usize,
    strides: [isize; 3],
    flips: [Flip; 2],
    spans: [usize; 3],
    types: PhantomData<(T, F)>,
}

impl<T: Element, F: Formula> Job for Strided<'_, T, F> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Isa>(self) {
        let plain = [Flip::default(); 2];
        // SAFETY: the caller's promise. Each call is compiled for its constant arguments.
        unsafe {
            match (self.count, self.flips == plain) {
                (1, true) => self.rows::<S>(1, plain, false),
                (count, true) => self.rows::<S>(count, plain, self.strides[0] != 0),
                (count, false) => self.rows::<S>(count, self.flips, false),
            }
        }
    }
}

impl<T: Element, F: Formula> Strided<'_, T, F> {
    const LANES: usize = LINE / size_of::<T>();
    /// Whether the arithmetic costs more than collecting elements into a vector does.
    const COLLECTS: bool = (F::PRODUCT || F::ARITH.is_some())
        && matches!(T::DTYPE, DType::F16 | DType::Bf16 | DType::C64 | DType::C128);

    #[inline(always)]
    unsafe fn rows<S: Isa>(&self, count: usize, flips: [Flip; 2], may_collect: bool) {
        let Self { rows, strides, .. } = *self;
        let lines = if Self::COLLECTS && may_collect { count / Self::LANES } else { 0 };
        for index in 0..rows.count {
            // SAFETY: the row exists, and has `count` elements.
            unsafe {
                for k in 0..2 + usize::from(F::PRODUCT) {
                    match (rows.ahead.wanted[k], count) {
                        (true, 1) => prefetch(rows.coming(index)[k]),
                        (true, _) => prefetch_range(rows.coming(index)[k], self.spans[k]),
                        (false, _) => {}
                    }
                }
                let mut at = rows.at(index);
                if F::COMBINE == Combine::Divide && strides[..2] == [size_of::<T>() as isize, 0] {
                    // With the count read once, the compiler divides a vector at a time.
                    let by = (*at[1].cast::<i64>()).max(1);
                    for sum in std::slice::from_raw_parts_mut(at[0].cast::<T>(), count) {
                        *sum = sum.divide(by);
                    }
                    continue;
                }
                for _ in 0..lines {
                    self.line::<S>(at);
                    at = each(|k| at[k].wrapping_offset(strides[k] * Self::LANES as isize));
                }
                for _ in lines * Self::LANES..count {
                    F::point::<T>(at, flips);
                    at = each(|k| at[k].wrapping_offset(strides[k]));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn line<S: Isa>(&self, at: [*mut u8; 3]) {
        // SAFETY: the row has a line's worth of elements from `at`.
        unsafe {
            let mut value = S::collect::<T>(at[1], self.strides[1]);
            if F::PRODUCT {
                value = S::apply::<T>(Arith::Mul, value, S::collect::<T>(at[2], self.strides[2]));
            }
            if let Some(op) = F::ARITH {
                value = S::apply::<T>(op, S::collect::<T>(at[0], self.strides[0]), value);
            }
            S::spread::<T>(at[0], self.strides[0], value);
        }
    }
}
