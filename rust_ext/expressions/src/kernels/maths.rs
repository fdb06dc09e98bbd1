//! Transcendental functions, within 2 ulp or PyTorch's own error.
//!
//! The `f32` exponential is `rten-vecmath`'s, and most of the others are built on it. That crate has
//! no `f64`, and its `tanh` and `erf` are less accurate than this. Polynomials are Chebyshev fits
//! (`mpmath.chebyfit`) of the function and range in their comments, highest power first.

use num_complex::{Complex32 as C32, Complex64 as C64};
use rten_simd::{SimdUnaryOp, isa};
use stridebench_kernels::simd::{Isa, Set};

use super::arithmetic::{modulus, narrowed, quotient, widened};
use super::lanes::{Pack, lanes, pick};
use super::map::{declare, primitive, unary};

declare!(Exp Sqrt Rsqrt Tanh Sigmoid Silu Log Erf Gelu);

primitive!(Exp, f32 => f32; pack<S> |x| {
    // SAFETY: these tokens hold nothing, and only say that the processor has the set.
    unsafe {
        match S::SET {
            Set::Portable => exponential(isa::GenericIsa::new(), x),
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => exponential(std::mem::zeroed::<isa::Avx2Isa>(), x),
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => exponential(std::mem::zeroed::<isa::Avx512Isa>(), x),
        }
    }
});

#[inline(always)]
fn exponential<I: rten_simd::Isa>(isa: I, mut x: Pack<f32>) -> Pack<f32> {
    let vectors = x.as_mut_ptr().cast::<I::F32>();
    for k in 0..size_of::<Pack<f32>>() / size_of::<I::F32>() {
        // SAFETY: a vector is plain `f32`s, and this one is a part of the pack.
        unsafe {
            let vector = rten_vecmath::Exp {}.eval(isa, vectors.add(k).read_unaligned());
            vectors.add(k).write_unaligned(vector);
        }
    }
    x
}

macro_rules! real {
    ($float:ident, $name:ident, $bits:ty, $signed:ty, $ln2:expr, $tanh:expr, $log:expr, $erf:expr, $tail:expr) => {
        mod $name {
            use super::{Exp, Isa, Pack, Set, lanes, pick, unary};

            /// A few leading bits of ln 2, so that its multiples are exact, and the rest.
            pub const LN_2: [$float; 2] = $ln2;
            /// (tanh x - x) / x^3 in x^2, up to 1.
            pub const TANH: &[$float] = &$tanh;

            /// erf x / x - 1 in x^2, up to 1.
            pub const ERF: &[$float] = &$erf;

            /// The normal distribution's tail beyond each of `x`, which are not negative.
            #[inline(always)]
            pub fn tail<S: Isa>(x: Pack<$float>) -> Pack<$float> {
                /// The tail over t e^(-x^2 / 2), in t - 1/2. Here t is 4 / (4 + x), from 0.21 on.
                const TAIL: &[$float] = &$tail;
                let bell = unary::<S, Exp<$float>>(lanes!(k => -0.5 * x[k] * x[k]));
                lanes!(k => {
                    let t = 4.0 / (4.0 + x[k]);
                    bell[k] * (t * polynomial::<S>(t - 0.5, TAIL))
                })
            }

            /// Without the instruction, one rounding would cost a call.
            #[inline(always)]
            pub fn mul_add<S: Isa>(a: $float, b: $float, c: $float) -> $float {
                if S::SET == Set::Portable { a * b + c } else { a.mul_add(b, c) }
            }

            #[inline(always)]
            pub fn polynomial<S: Isa>(x: $float, coefficients: &[$float]) -> $float {
                let mut sum = coefficients[0];
                for &coefficient in &coefficients[1..] {
                    sum = mul_add::<S>(sum, x, coefficient);
                }
                sum
            }

            /// With x = 2^k (1 + f) and s = f / (2 + f), it is k ln 2 + 2 atanh s.
            #[inline(always)]
            pub fn log<S: Isa>(x: $float) -> $float {
                const DIGITS: u32 = $float::MANTISSA_DIGITS - 1;
                /// (2 atanh s - 2 s) / s^3 in s^2, up to 0.02944.
                const ATANH: &[$float] = &$log;
                let is_tiny = x < $float::MIN_POSITIVE;
                let bits = pick(is_tiny, x * (1u64 << DIGITS) as $float, x).to_bits();
                let k = bits.wrapping_sub(std::$float::consts::FRAC_1_SQRT_2.to_bits()) as $signed >> DIGITS;
                let f = $float::from_bits(bits.wrapping_sub((k << DIGITS) as $bits)) - 1.0;
                let k = k as i32 as $float - pick(is_tiny, DIGITS as $float, 0.0);
                let (s, half_square) = (f / (2.0 + f), 0.5 * f * f);
                let series = mul_add::<S>(s * s, polynomial::<S>(s * s, ATANH), half_square);
                let small = half_square - mul_add::<S>(s, series, k * LN_2[1]);
                let result = mul_add::<S>(k, LN_2[0], f - small);
                let result = pick(x < $float::INFINITY, result, x);
                let result = pick(x == 0.0, $float::NEG_INFINITY, result);
                pick(x < 0.0, $float::NAN, result)
            }
        }

        primitive!(Sqrt, $float => $float; |x| x.sqrt());
        primitive!(Rsqrt, $float => $float; |x| 1.0 / x.sqrt());
        primitive!(Log, $float => $float; pack<S> |x| lanes!(k => $name::log::<S>(x[k])));
        primitive!(Sigmoid, $float => $float; pack<S> |x| {
            let e = unary::<S, Exp<$float>>(lanes!(k => -x[k]));
            lanes!(k => 1.0 / (1.0 + e[k]))
        });
        primitive!(Silu, $float => $float; pack<S> |x| {
            let e = unary::<S, Exp<$float>>(lanes!(k => -x[k]));
            lanes!(k => x[k] / (1.0 + e[k]))
        });
        primitive!(Erf, $float => $float; pack<S> |x| {
            let tail = $name::tail::<S>(lanes!(k => std::$float::consts::SQRT_2 * x[k].abs()));
            lanes!(k => {
                let series = $name::polynomial::<S>(x[k] * x[k], $name::ERF);
                let far = (1.0 - 2.0 * tail[k]).copysign(x[k]);
                pick(x[k].abs() < 1.0, $name::mul_add::<S>(x[k], series, x[k]), far)
            })
        });
        primitive!(Gelu, $float => $float; pack<S> |x| {
            let tail = $name::tail::<S>(lanes!(k => x[k].abs()));
            lanes!(k => x[k] * pick(x[k] < 0.0, tail[k], 1.0 - tail[k]))
        });
        primitive!(Tanh, $float => $float; pack<S> |x| {
            let e = unary::<S, Exp<$float>>(lanes!(k => 2.0 * x[k].abs()));
            lanes!(k => {
                let (size, square) = (x[k].abs(), x[k] * x[k]);
                let series = square * $name::polynomial::<S>(square, $name::TANH);
                let (near, far) = ($name::mul_add::<S>(size, series, size), 1.0 - 2.0 / (e[k] + 1.0));
                pick(size < 1.0, near, far).copysign(x[k])
            })
        });
    };
}

#[rustfmt::skip]
real!(
    f32, single, u32, i32,
    [0.693_145_75, 1.428_606_8e-6],
    [-0.0004206955, 0.0025104594, -0.008218922, 0.021660116, -0.05393479, 0.13333128, -0.3333333],
    [0.29580045, 0.39988777, 0.66666687],
    [7.875875e-05, -0.00080168643, 0.005189087, -0.026854211, 0.11283594, -0.37612626, 0.12837917],
    [
        0.016101478, 0.01206239, -0.05013364, -0.05633163, 0.060201928, 0.24162462, 0.37304667,
        0.3871367, 0.30394828, 0.18882129,
    ]
);
#[rustfmt::skip]
real!(
    f64, double, u64, i64,
    [0.6931471803691238, 1.9082149292705877e-10],
    [
        2.515502365930746e-08, -2.6330772232901326e-07, 1.379181449906298e-06,
        -4.987760317516079e-06, 1.4606131676709432e-05, -3.8389607893141526e-05,
        9.646277743312773e-05, -0.00023895705228738016, 0.0005899792946300043,
        -0.001455824692096494, 0.003592126679366341, -0.008863235404578283, 0.02186948852912909,
        -0.05396825396804637, 0.1333333333333309, -0.3333333333333333,
    ],
    [
        0.14616576421689886, 0.15331711346668644, 0.18182889433757676, 0.22222211130560723,
        0.28571428626001427, 0.3999999999989945, 0.666666666666667,
    ],
    [
        5.957176147748883e-11, -1.1372848856791657e-09, 1.4659775274047431e-08,
        -1.6350312701054695e-07, 1.6461000484121368e-06, -1.4925595266831182e-05,
        0.0001205533111164271, -0.000854832698083379, 0.0052239776248180145,
        -0.026866170645076792, 0.11283791670954879, -0.3761263890318375,
        0.1283791670955126,
    ],
    [
        0.00016816121916262265, 0.001540317036430515, -0.005271430977221456,
        0.00397770149732949, 0.004704209704565499, -0.00823682362505038,
        -0.0026368932362334247, 0.012118630798031157, 0.0007394843535325222,
        -0.01799418808130674, -0.000488813514048563, 0.02958017349512002,
        0.008534045186430023, -0.05218619152504487, -0.05567507803752319,
        0.06032151174945301, 0.24158629956516214, 0.3730437159191994,
        0.3871374007422095, 0.30394832098594626, 0.18882128260393788,
    ]
);

primitive!(Exp, f64 => f64; pack<S> |x| lanes!(k => exp::<S>(x[k])));

/// With x = k ln 2 + r, it is 2^k e^r.
#[inline(always)]
fn exp<S: Isa>(x: f64) -> f64 {
    /// (e^r - 1 - r) / r^2, within ln 2 / 2 of 0.
    #[rustfmt::skip]
    const SERIES: &[f64] = &[
        2.5100517067561994e-08, 2.762012357888969e-07, 2.7557268151821757e-06, 2.48015212220707e-05,
        0.00019841269863288475, 0.001388888891726128, 0.008333333333329997, 0.04166666666662403,
        0.16666666666666669, 0.5000000000000001,
    ];
    /// Adding this rounds to an integer, which the low bits then hold.
    const SHIFT: f64 = (3u64 << 51) as f64;
    let x = x.clamp(-750.0, 750.0);
    let shifted = double::mul_add::<S>(x, std::f64::consts::LOG2_E, SHIFT);
    let (k, power) = (shifted - SHIFT, shifted.to_bits().wrapping_sub(SHIFT.to_bits()) as i64);
    let r = double::mul_add::<S>(k, -double::LN_2[1], double::mul_add::<S>(k, -double::LN_2[0], x));
    let mantissa = 1.0 + double::mul_add::<S>(r * r, double::polynomial::<S>(r, SERIES), r);
    // In two factors, each is a normal number even where the result is not.
    let half = power >> 1;
    let [low, high] = [half, power.wrapping_sub(half)];
    mantissa
        * f64::from_bits((low.wrapping_add(1023) as u64) << 52)
        * f64::from_bits((high.wrapping_add(1023) as u64) << 52)
}

/// For functions that have no vector form, and are not worth a copy for each lane.
#[inline(never)]
fn each<T: Copy>(x: Pack<T>, function: fn(T) -> T) -> Pack<T> {
    x.map(function)
}

macro_rules! complex {
    ($($name:ident |$z:ident| $value:expr;)*) => {$(
        primitive!($name, C64 => C64; pack<S> |x| each(x, |$z| $value));
        primitive!($name, C32 => C32; pack<S> |x| each(x, |z| { let $z = widened(z); narrowed($value) }));
    )*};
}

complex! {
    Exp |z| z.exp();
    Sqrt |z| root(z);
    Rsqrt |z| quotient(C64::ONE, root(z));
    Tanh |z| tangent(z);
    Sigmoid |z| quotient(C64::ONE, 1.0 + (-z).exp());
    Silu |z| quotient(z, 1.0 + (-z).exp());
}

/// `num-complex` goes by the angle, which loses digits.
fn root(z: C64) -> C64 {
    let large = (0.5 * z.re.abs() + 0.5 * modulus(z)).sqrt();
    let small = if large == 0.0 { 0.0 } else { z.im.abs() / (2.0 * large) };
    let (re, im) = if z.re < 0.0 { (small, large) } else { (large, small) };
    C64::new(re, im.copysign(z.im))
}

/// Kahan's hyperbolic tangent, which unlike `num-complex`'s does not cancel near the poles.
fn tangent(z: C64) -> C64 {
    // From here on the real part has rounded to 1, and squares are still in range.
    let (sine, tangent) = (libm::sinh(z.re.clamp(-300.0, 300.0)), libm::tan(z.im));
    let secant_squared = 1.0 + tangent * tangent;
    let scale = 1.0 + secant_squared * sine * sine;
    C64::new(secant_squared * libm::hypot(sine, 1.0) * sine / scale, tangent / scale)
}
