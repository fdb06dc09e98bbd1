//! Reads and writes 16-bit floats as vectors of `f32`.

use std::marker::PhantomData;

use super::Part;
use crate::Slots;
use crate::axes::{LINE, each};
use crate::element::{Arith, Element};
use crate::simd::{Halves, Isa};

pub const LANES: usize = LINE / size_of::<f32>();

/// The arithmetic of a pass on elements `T`, which either adds or multiplies.
pub struct Terms<S: Isa, T, const ADDS: bool> {
    pub bases: [*mut u8; 3],
    pub product: bool,
    /// For a mean, the count that each element starts with.
    pub count: Option<i64>,
    sign: S::Line,
    types: PhantomData<T>,
}

impl<S: Isa, T: Element, const ADDS: bool> Terms<S, T, ADDS> {
    pub const JOIN: Arith = if ADDS { Arith::Add } else { Arith::Mul };

    /// # Safety
    /// As [`crate::Plan::run`]. The other methods need `count` valid elements, at most [`LANES`].
    #[inline(always)]
    pub unsafe fn new(part: &Part, slots: Slots) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                bases: each(|k| part.origins[k].at(slots, 0)),
                product: part.spec.product,
                count: part.count.map(|origin| *origin.at(slots, 0).cast()),
                sign: Self::splat(if part.negated { -1.0 } else { 1.0 }),
                types: PhantomData,
            }
        }
    }

    #[inline(always)]
    unsafe fn splat(value: f32) -> S::Line {
        // SAFETY: it is an `f32`.
        unsafe { S::splat::<f32>((&raw const value).cast()) }
    }

    #[inline(always)]
    pub unsafe fn load(from: *const u8, stride: isize, count: usize) -> S::Line {
        // SAFETY: the caller's promise, and a line starts with its first lanes.
        unsafe {
            S::widen::<T>(match (stride, count) {
                (2, LANES) => *from.cast(),
                (2, _) => std::mem::transmute_copy(&S::load_part(from, 0..2 * count)),
                (0, _) => [*from.cast(); LANES],
                _ => collected(count, |lane| from.offset(lane as isize * stride)),
            })
        }
    }

    /// The elements at these offsets from `base`.
    #[inline(always)]
    pub unsafe fn pick(base: *const u8, offsets: &[isize]) -> S::Line {
        // SAFETY: the caller's promise.
        unsafe { S::widen::<T>(collected(offsets.len(), |lane| base.offset(offsets[lane]))) }
    }

    #[inline(always)]
    pub unsafe fn store(to: *mut u8, stride: isize, count: usize, line: S::Line) {
        // SAFETY: the caller's promise.
        unsafe {
            let halves = S::narrow::<T>(line);
            match (stride, count) {
                (2, LANES) => *to.cast() = halves,
                (2, _) => S::store_part(to, S::load([halves; 2].as_ptr().cast()), 0..2 * count),
                _ => {
                    for (lane, &half) in halves.iter().enumerate().take(count) {
                        *to.offset(lane as isize * stride).cast() = half;
                    }
                }
            }
        }
    }

    /// An update, from its first factor's elements or from their product with its second's.
    #[inline(always)]
    pub unsafe fn signed(&self, line: S::Line) -> S::Line {
        // SAFETY: the processor has `S`.
        unsafe { S::apply::<f32>(Arith::Mul, line, self.sign) }
    }

    /// `count` updates of a row, from its element `first` on. The factors' rows start at `offsets`.
    /// A product of two 16-bit floats is exact in `f32`.
    #[inline(always)]
    pub unsafe fn of_row(
        &self,
        offsets: [isize; 2],
        strides: [isize; 3],
        first: usize,
        count: usize,
    ) -> S::Line {
        let at =
            |k: usize| self.bases[k].wrapping_offset(offsets[k - 1] + first as isize * strides[k]);
        // SAFETY: the caller's promise.
        unsafe {
            let mut line = Self::load(at(1), strides[1], count);
            if self.product {
                line = S::apply::<f32>(Arith::Mul, line, Self::load(at(2), strides[2], count));
            }
            self.signed(line)
        }
    }

    #[inline(always)]
    pub unsafe fn join(sums: S::Line, updates: S::Line) -> S::Line {
        // SAFETY: the processor has `S`.
        unsafe { S::apply::<f32>(Self::JOIN, sums, updates) }
    }
}

#[inline(always)]
unsafe fn collected(count: usize, address: impl Fn(usize) -> *const u8) -> Halves {
    let mut halves = [0; LANES];
    for (lane, half) in halves.iter_mut().enumerate() {
        // SAFETY: the caller's promise. Repeating the last keeps the vector in registers.
        *half = unsafe { *address(lane.min(count - 1)).cast() };
    }
    halves
}
