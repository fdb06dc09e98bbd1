//! Arithmetic and comparisons. A bool is an `i32`.

use std::marker::PhantomData;

use num_complex::{Complex32 as C32, Complex64 as C64};
use stridebench_kernels::simd::Isa;

use super::lanes::{Lane, pick};
use super::map::{Primitive, declare, primitive};

declare!(Add Sub Mul Div Maximum Minimum Lt Le Eq Ne Neg Abs Conj);

primitive!(Add, f32 => f32, f64 => f64, C32 => C32, C64 => C64; |x, y| x + y);
primitive!(Sub, f32 => f32, f64 => f64, C32 => C32, C64 => C64; |x, y| x - y);
primitive!(Mul, f32 => f32, f64 => f64, C32 => C32, C64 => C64; |x, y| x * y);
primitive!(Neg, f32 => f32, f64 => f64, C32 => C32, C64 => C64; |x| -x);
primitive!(Add, i32 => i32, i64 => i64; |x, y| x.wrapping_add(y));
primitive!(Sub, i32 => i32, i64 => i64; |x, y| x.wrapping_sub(y));
primitive!(Mul, i32 => i32, i64 => i64; |x, y| x.wrapping_mul(y));
primitive!(Neg, i32 => i32, i64 => i64; |x| x.wrapping_neg());

primitive!(Div, f32 => f32, f64 => f64; |x, y| x / y);
// Only a mean divides integers, and by positive counts. Lanes that are not in use may hold others.
primitive!(Div, i64 => i64; |x, y| x.div_euclid(y.max(1)));
primitive!(Div, C64 => C64; |x, y| quotient(x, y));
primitive!(Div, C32 => C32; |x, y| narrowed(quotient(widened(x), widened(y))));

primitive!(Maximum, f32 => f32, f64 => f64; |x, y| pick(y.is_nan(), y, pick(y > x, y, x)));
primitive!(Minimum, f32 => f32, f64 => f64; |x, y| pick(y.is_nan(), y, pick(y < x, y, x)));
primitive!(Maximum, i32 => i32, i64 => i64; |x, y| x.max(y));
primitive!(Minimum, i32 => i32, i64 => i64; |x, y| x.min(y));

primitive!(Lt, f32 => i32, f64 => i32, i32 => i32, i64 => i32; |x, y| (x < y).into());
primitive!(Le, f32 => i32, f64 => i32, i32 => i32, i64 => i32; |x, y| (x <= y).into());
primitive!(Eq, f32 => i32, f64 => i32, i32 => i32, i64 => i32; |x, y| (x == y).into());
primitive!(Ne, f32 => i32, f64 => i32, i32 => i32, i64 => i32; |x, y| (x != y).into());
primitive!(Eq, C32 => i32, C64 => i32; |x, y| ((x.re == y.re) & (x.im == y.im)).into());
primitive!(Ne, C32 => i32, C64 => i32; |x, y| ((x.re != y.re) | (x.im != y.im)).into());

primitive!(Abs, f32 => f32, f64 => f64; |x| x.abs());
primitive!(Abs, i32 => i32, i64 => i64; |x| x.wrapping_abs());
primitive!(Abs, C64 => f64; |x| modulus(x));
primitive!(Abs, C32 => f32; |x| length(widened(x)) as f32);
primitive!(Conj, C32 => C32, C64 => C64; |x| x.conj());

/// Its condition is the third operand.
pub struct Where<T>(PhantomData<T>);

impl<T: Lane> Primitive for Where<T> {
    const ARITY: usize = 3;
    type In = T;
    type Third = i32;
    type Out = T;

    #[inline(always)]
    fn one<S: Isa>(x: T, y: T, condition: i32) -> T {
        pick(condition != 0, x, y)
    }
}

#[inline(always)]
pub fn widened(z: C32) -> C64 {
    C64::new(z.re.into(), z.im.into())
}

#[inline(always)]
pub fn narrowed(z: C64) -> C32 {
    C32::new(z.re as f32, z.im as f32)
}

/// Smith's division, which divides through by the divisor's larger part so as not to overflow.
#[inline(always)]
pub fn quotient(x: C64, y: C64) -> C64 {
    let turns = y.re.abs() < y.im.abs();
    let (a, b) = (pick(turns, x.im, x.re), pick(turns, -x.re, x.im));
    let (c, d) = (pick(turns, y.im, y.re), pick(turns, -y.re, y.im));
    let ratio = pick(c == 0.0, 0.0, d / c);
    let scale = c + d * ratio;
    C64::new((a + b * ratio) / scale, (b - a * ratio) / scale)
}

/// The modulus of a number whose parts can be squared.
#[inline(always)]
fn length(z: C64) -> f64 {
    let is_infinite = z.re.is_infinite() | z.im.is_infinite();
    pick(is_infinite, f64::INFINITY, (z.re * z.re + z.im * z.im).sqrt())
}

#[inline(always)]
pub fn modulus(z: C64) -> f64 {
    // Powers of two, which bring any square into range exactly.
    const UP: f64 = f64::from_bits((1023 + 600) << 52);
    const DOWN: f64 = 1.0 / UP;
    let size = z.re.abs() + z.im.abs();
    let scale = pick(size > 1e140, DOWN, pick(size < 1e-140, UP, 1.0));
    let back = pick(size > 1e140, UP, pick(size < 1e-140, DOWN, 1.0));
    length(C64::new(z.re * scale, z.im * scale)) * back
}
