//! Arithmetic on single elements.

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use crate::{DType, Flip};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arith {
    Add,
    Mul,
    Max,
    Min,
}

pub trait Element: Copy {
    const DTYPE: DType;

    /// Integers wrap, `Max` and `Min` propagate NaN, and halves round once from `f32`.
    fn apply(self, op: Arith, other: Self) -> Self;
    fn divide(self, count: i64) -> Self;
    fn flip(self, flip: Flip) -> Self;
}

macro_rules! element {
    ($type:ty, $dtype:ident, |$x:ident, $op:ident, $y:ident| $apply:expr, |$count:ident| $divide:expr, |$flip:ident| $flipped:expr) => {
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn apply(self, $op: Arith, $y: Self) -> Self {
                let $x = self;
                $apply
            }

            #[inline(always)]
            fn divide(self, $count: i64) -> Self {
                let $x = self;
                $divide
            }

            #[inline(always)]
            fn flip(self, $flip: Flip) -> Self {
                let $x = self;
                $flipped
            }
        }
    };
}

macro_rules! family {
    (float $($type:ty => $dtype:ident),*) => {$(element!(
        $type,
        $dtype,
        |x, op, y| match op {
            Arith::Add => x + y,
            Arith::Mul => x * y,
            Arith::Max => if (y > x) | y.is_nan() { y } else { x },
            Arith::Min => if (y < x) | y.is_nan() { y } else { x },
        },
        |count| x / count as $type,
        |flip| if flip.neg { -x } else { x }
    );)*};
    (half $($type:ty => $dtype:ident, $widen:path, $narrow:path);*) => {$(element!(
        $type,
        $dtype,
        |x, op, y| $narrow($widen(x).apply(op, $widen(y))),
        |count| $narrow($widen(x).divide(count)),
        |flip| if flip.neg { -x } else { x }
    );)*};
    (complex $($type:ty => $dtype:ident),*) => {$(element!(
        $type,
        $dtype,
        |x, op, y| match op {
            Arith::Add => x + y,
            Arith::Mul => x * y,
            Arith::Max | Arith::Min => unreachable!("complex numbers have no order"),
        },
        |count| Self::new(x.re.divide(count), x.im.divide(count)),
        |flip| Self::new(x.re.flip(flip), if flip.neg != flip.conj { -x.im } else { x.im })
    );)*};
    (int $($type:ty => $dtype:ident),*) => {$(element!(
        $type,
        $dtype,
        |x, op, y| match op {
            Arith::Add => x.wrapping_add(y),
            Arith::Mul => x.wrapping_mul(y),
            Arith::Max => x.max(y),
            Arith::Min => x.min(y),
        },
        |count| i64::from(x).div_euclid(count) as $type,
        |flip| if flip.neg { x.wrapping_neg() } else { x }
    );)*};
}

family!(float f32 => F32, f64 => F64);
family!(half f16 => F16, f16::to_f32, f16::from_f32; bf16 => Bf16, widen_bf16, narrow_bf16);
family!(complex Complex32 => C64, Complex64 => C128);
family!(int i32 => I32, i64 => I64);

#[inline(always)]
pub fn widen_bf16(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

/// Rounds to nearest even without the branches of `bf16::from_f32`, which random data mispredicts.
/// A NaN made from bf16s has an empty low half, so rounding cannot carry it into infinity.
#[inline(always)]
pub fn narrow_bf16(value: f32) -> bf16 {
    let bits = value.to_bits();
    bf16::from_bits((bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16)
}

/// Evaluates `$body` with `$T` as the Rust type of a [`DType`].
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@ $dtype, $T, $body, F16 ::half::f16, Bf16 ::half::bf16, F32 f32,
            F64 f64, C64 ::num_complex::Complex32, C128 ::num_complex::Complex64, I32 i32, I64 i64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($name:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$name => {
                type $T = $type;
                $body
            })*
            other => unreachable!("{other:?} needs an expression"),
        }
    };
}
