//! Conversions: between the types that values are held in, and to and from those of memory.

use half::{bf16, f16};
use num_complex::{Complex32 as C32, Complex64 as C64};
use stridebench_kernels::simd::Isa;

use super::lanes::{LANES, Lane, Pack, load, pick};
use super::map::{Primitive, declare, primitive, unary};

declare!(Same Widen ToF16 ToBf16 ToByte RoundF16 RoundBf16 RoundByte NonZero);
declare!(ToF32 ToF64 ToI32 ToI64 ToC32 ToC64);

impl<T: Lane> Primitive for Same<T> {
    const ARITY: usize = 1;
    type In = T;
    type Third = ();
    type Out = T;

    #[inline(always)]
    fn pack<S: Isa>(x: Pack<T>, _: Pack<T>, _: Pack<()>) -> Pack<T> {
        x
    }
}

primitive!(Widen, u8 => i32; |x| x.into());
primitive!(Widen, bf16 => f32, f16 => f32; pack<S> |x| widened::<S, _>(x));
primitive!(ToByte, i32 => u8; |x| x as u8);
primitive!(ToBf16, f32 => u16; |x| (nearest_bf16(x) >> 16) as u16);
primitive!(ToF16, f32 => f16; pack<S> |x| {
    let mut halves = [f16::ZERO; LANES];
    // SAFETY: a pack of `f32` is a line, and a primitive's caller promises `S`.
    unsafe { S::narrow::<f16>(halves.as_mut_ptr().cast(), S::load(x.as_ptr().cast())) };
    halves
});

primitive!(RoundByte, i32 => i32; |x| x & 0xff);
primitive!(RoundBf16, f32 => f32; |x| f32::from_bits(nearest_bf16(x) & !0xffff));
primitive!(RoundF16, f32 => f32; pack<S> |x| widened::<S, f16>(unary::<S, ToF16<f32>>(x)));

#[inline(always)]
fn widened<S: Isa, T: stridebench_kernels::Element>(x: Pack<T>) -> Pack<f32> {
    // SAFETY: these packs are half a line and a line, and a primitive's caller promises `S`.
    unsafe {
        let line = S::widen::<T>(x.as_ptr().cast());
        load((&raw const line).cast())
    }
}

/// Bits whose top half is `x` rounded to nearest even. Rounding could carry a NaN into infinity.
#[inline(always)]
fn nearest_bf16(x: f32) -> u32 {
    let bits = x.to_bits();
    pick(x.is_nan(), 0x7fc0_0000, bits.wrapping_add(0x7fff + (bits >> 16 & 1)))
}

primitive!(NonZero, f32 => i32, f64 => i32; |x| (x != 0.0).into());
primitive!(NonZero, i32 => i32, i64 => i32; |x| (x != 0).into());
primitive!(NonZero, C32 => i32, C64 => i32; |x| ((x.re != 0.0) | (x.im != 0.0)).into());

/// Truncates. As on x86, a float that is out of range becomes the least integer.
macro_rules! truncated {
    ($x:expr, $float:ty, $int:ty) => {{
        let least = <$int>::MIN as $float;
        let x = pick($x.abs() < -least, $x, least);
        // SAFETY: it is in range. The checks of `as` would keep it from being vectorised.
        unsafe { x.to_int_unchecked::<$int>() }
    }};
}

primitive!(ToF32, f64 => f32, i32 => f32, i64 => f32; |x| x as f32);
primitive!(ToF64, f32 => f64, i32 => f64, i64 => f64; |x| x as f64);
primitive!(ToI32, i64 => i32; |x| x as i32);
primitive!(ToI64, i32 => i64; |x| x.into());
primitive!(ToI32, f32 => i32; |x| truncated!(x, f32, i32));
primitive!(ToI32, f64 => i32; |x| truncated!(x, f64, i32));
primitive!(ToI64, f32 => i64; |x| truncated!(x, f32, i64));
primitive!(ToI64, f64 => i64; |x| truncated!(x, f64, i64));
primitive!(ToC32, f32 => C32; |x| C32::new(x, 0.0));
primitive!(ToC64, f64 => C64; |x| C64::new(x, 0.0));
primitive!(ToC32, C64 => C32; |x| super::arithmetic::narrowed(x));
primitive!(ToC64, C32 => C64; |x| super::arithmetic::widened(x));
primitive!(ToF32, C32 => f32; |x| x.re);
primitive!(ToF64, C64 => f64; |x| x.re);
