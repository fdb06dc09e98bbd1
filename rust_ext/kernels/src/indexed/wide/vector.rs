//! Reads and writes 16-bit floats as vectors of `f32`.

use std::marker::PhantomData;

use super::Part;
use crate::Slots;
use crate::axes::{LINE, each};
use crate::element::{Arith, Element};
use crate::simd::Isa;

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
        // SAFETY: the caller's promise.
        unsafe {
            match (stride, count) {
                (2, LANES) => S::widen::<T>(from),
                (2, _) => {
                    let part = S::load_part(from, 0..2 * count);
                    S::widen::<T>((&raw const part).cast())
                }
                (0, _) => {
                    let copies = S::splat::<T>(from);
                    S::widen::<T>((&raw const copies).cast())
                }
                _ => Self::collect(count, |lane| from.offset(lane as isize * stride)),
            }
        }
    }

    #[inline(always)]
    pub unsafe fn collect(count: usize, address: impl Fn(usize) -> *const u8) -> S::Line {
        let mut halves = [0u16; LANES];
        // SAFETY: the caller's promise. Repeating the last keeps the vector in registers.
        unsafe {
            for (lane, half) in halves.iter_mut().enumerate() {
                *half = *address(lane.min(count - 1)).cast();
            }
            S::widen::<T>(halves.as_ptr().cast())
        }
    }

    #[inline(always)]
    pub unsafe fn store(to: *mut u8, stride: isize, count: usize, line: S::Line) {
        // SAFETY: the caller's promise.
        unsafe {
            if (stride, count) == (2, LANES) {
                return S::narrow::<T>(to, line);
            }
            let mut rounded = line;
            S::narrow::<T>((&raw mut rounded).cast(), line);
            if stride == 2 {
                return S::store_part(to, rounded, 0..2 * count);
            }
            for lane in 0..count {
                *to.offset(lane as isize * stride).cast() =
                    *(&raw const rounded).cast::<u16>().add(lane);
            }
        }
    }

    #[inline(always)]
    pub unsafe fn divided(mut line: S::Line, by: f32) -> S::Line {
        // SAFETY: a line is that many `f32`s.
        for value in unsafe { &mut *(&raw mut line).cast::<[f32; LANES]>() } {
            *value /= by;
        }
        line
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

/// Runs `$body` on each vector of a row: `$count` elements from `$first` on. It is compiled apart
/// for whole vectors. A closure would not have the instruction set's features.
macro_rules! for_vectors {
    ($extent:expr, |$first:ident, $count:ident| $body:block) => {
        let (extent, mut $first) = ($extent, 0);
        while $first + LANES <= extent {
            let $count = LANES;
            $body
            $first += LANES;
        }
        let $count = extent - $first;
        if $count > 0 $body
    };
}
pub(super) use for_vectors;

/// The strides of contiguous rows, with any second factor constant along them. Kernels are compiled
/// apart for these.
pub const USUAL: [isize; 3] = [2, 2, 0];
