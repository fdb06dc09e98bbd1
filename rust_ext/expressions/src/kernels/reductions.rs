//! Each reduction's accumulators. Sums and products of `f32` are kept in `f64`. Sums of `f64` keep
//! their rounding errors from one tile to the next, and add them at the end.

use num_complex::{Complex32 as C32, Complex64 as C64};
use stridebench_kernels::axes::LINE;
use stridebench_kernels::{DType, Element};

use super::arithmetic::{Add, Maximum, Minimum, Mul};
use super::lanes::{Lane, pick};
use super::map::{Primitive, declare};
use crate::Reduction;

pub trait Fold {
    type In: Lane;
    type Wide: Lane;
    type Join: Primitive<In = Self::Wide, Third = (), Out = Self::Wide>;
    /// The reduction, and the type of its accumulators.
    const JOIN: (Reduction, DType);
    const IDENTITY: Self::Wide;
    const KEEPS_ERRORS: bool = false;
    /// The accumulators in a line.
    const WIDTH: usize = LINE / size_of::<Self::Wide>();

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
    ($name:ident, $join:ident, $($in:ty => $wide:ty, $identity:expr $(, {$($more:item)*})?;)*) => {$(
        impl Fold for $name<$in> {
            type In = $in;
            type Wide = $wide;
            type Join = $join<$wide>;
            const JOIN: (Reduction, DType) = (Reduction::$name, <$wide as Element>::DTYPE);
            const IDENTITY: $wide = $identity;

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
    pick(errors.is_nan(), total, total + errors)
}

fold! { Sum, Add,
    f32 => f64, 0.0;
    C32 => C64, C64::ZERO;
    i32 => i32, 0;
    i64 => i64, 0;
    f64 => f64, 0.0, {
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
    C64 => C64, C64::ZERO, {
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
    f32 => f64, 1.0;
    f64 => f64, 1.0;
    C32 => C64, C64::ONE;
    C64 => C64, C64::ONE;
    i32 => i32, 1;
    i64 => i64, 1;
}
fold! { Max, Maximum,
    f32 => f32, f32::NEG_INFINITY;
    f64 => f64, f64::NEG_INFINITY;
    i32 => i32, i32::MIN;
    i64 => i64, i64::MIN;
}
fold! { Min, Minimum,
    f32 => f32, f32::INFINITY;
    f64 => f64, f64::INFINITY;
    i32 => i32, i32::MAX;
    i64 => i64, i64::MAX;
}
