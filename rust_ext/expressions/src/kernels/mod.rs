//! Every kernel, by what it does and the types that it takes.

mod arithmetic;
#[cfg(target_arch = "x86_64")]
mod block;
mod casts;
mod fold;
mod lanes;
mod map;
mod maths;
mod memory;
mod reductions;
#[cfg(target_arch = "x86_64")]
mod vectors;

use half::{bf16, f16};
use num_complex::{Complex32 as C32, Complex64 as C64};
use stridebench_kernels::{DType, Level};

use crate::step::{Entry, entry, scalar};
use crate::{Op, Reduction};
use casts::{Same, Widen};
pub use lanes::{LANES, Pack, keep_loop};
use map::Map;
use memory::{Combine, CombineLines, Points, Read, Write};

/// Evaluates `$body` with `$T` as the Rust type of a held dtype, which must be in a family.
macro_rules! typed {
    ($dtype:expr, any, $T:ident => $body:expr) => {
        typed!($dtype, [F32 f32, F64 f64, I32 i32, I64 i64, C64 C32, C128 C64], $T => $body)
    };
    ($dtype:expr, real, $T:ident => $body:expr) => {
        typed!($dtype, [F32 f32, F64 f64, I32 i32, I64 i64], $T => $body)
    };
    ($dtype:expr, inexact, $T:ident => $body:expr) => {
        typed!($dtype, [F32 f32, F64 f64, C64 C32, C128 C64], $T => $body)
    };
    ($dtype:expr, float, $T:ident => $body:expr) => { typed!($dtype, [F32 f32, F64 f64], $T => $body) };
    ($dtype:expr, [$($name:ident $type:ty),*], $T:ident => $body:expr) => {
        match $dtype {
            $(DType::$name => {
                type $T = $type;
                $body
            })*
            other => panic!("a primitive is not defined for {other:?}"),
        }
    };
}

/// The same with a type that only has this size.
macro_rules! sized {
    ($size:expr, $T:ident => $body:expr) => { sized!($size, [4 u32, 8 u64], $T => $body) };
    ($size:expr, any, $T:ident => $body:expr) => { sized!($size, [1 u8, 2 u16, 4 u32, 8 u64], $T => $body) };
    ($size:expr, [$($bytes:literal $type:ty),*], $T:ident => $body:expr) => {
        match $size {
            $($bytes => {
                type $T = $type;
                $body
            })*
            _ => {
                type $T = C64;
                $body
            }
        }
    };
}

/// Evaluates `$body` with `$P` as the primitive that loads a dtype, or the one that stores it.
macro_rules! converting {
    ($dtype:expr, [$f16:ty, $bf16:ty, $byte:ty], $P:ident => $body:expr) => {
        match $dtype {
            DType::F16 => { type $P = $f16; $body }
            DType::Bf16 => { type $P = $bf16; $body }
            DType::U8 | DType::Bool => { type $P = $byte; $body }
            other => sized!(other.size(), T => { type $P = Same<T>; $body }),
        }
    };
    ($dtype:expr, loading, $P:ident => $body:expr) => {
        converting!($dtype, [Widen<f16>, Widen<bf16>, Widen<u8>], $P => $body)
    };
    ($dtype:expr, storing, $P:ident => $body:expr) => {
        converting!($dtype, [casts::ToF16<f32>, casts::ToBf16<f32>, casts::ToByte<i32>], $P => $body)
    };
}

/// `dtype` is that of the operands.
pub fn primitive(op: Op, dtype: DType, level: Level) -> Entry {
    use arithmetic::*;
    use maths::*;
    macro_rules! table {
        ($($name:ident $family:tt),*) => {
            match op {
                $(Op::$name => typed!(dtype, $family, T => entry::<Map<$name<T>>>(level)),)*
                Op::Where => sized!(dtype.size(), T => entry::<Map<Where<T>>>(level)),
                other => unreachable!("{other:?} does not work lane by lane"),
            }
        };
    }
    table!(
        Add any, Sub any, Mul any, Div [F32 f32, F64 f64, I64 i64, C64 C32, C128 C64], Maximum real,
        Minimum real, Lt real, Le real, Eq any, Ne any, Neg any, Abs any, Conj [C64 C32, C128 C64],
        Exp inexact, Sqrt inexact, Rsqrt inexact, Tanh inexact, Sigmoid inexact, Silu inexact,
        Log float, Erf float, Gelu float
    )
}

/// Between real types, between complex ones, or between a complex one and that of its parts.
pub fn convert(from: DType, to: DType, level: Level) -> Entry {
    use casts::*;
    match to {
        DType::F32 => {
            typed!(from, [F64 f64, I32 i32, I64 i64, C64 C32], T => entry::<Map<ToF32<T>>>(level))
        }
        DType::F64 => {
            typed!(from, [F32 f32, I32 i32, I64 i64, C128 C64], T => entry::<Map<ToF64<T>>>(level))
        }
        DType::I32 => typed!(from, [F32 f32, F64 f64, I64 i64], T => entry::<Map<ToI32<T>>>(level)),
        DType::I64 => typed!(from, [F32 f32, F64 f64, I32 i32], T => entry::<Map<ToI64<T>>>(level)),
        DType::C64 => typed!(from, [F32 f32, C128 C64], T => entry::<Map<ToC32<T>>>(level)),
        _ => typed!(from, [F64 f64, C64 C32], T => entry::<Map<ToC64<T>>>(level)),
    }
}

/// To a value of a narrow dtype, still held as before.
pub fn round(dtype: DType, level: Level) -> Entry {
    match dtype {
        DType::F16 => entry::<Map<casts::RoundF16<f32>>>(level),
        DType::Bf16 => entry::<Map<casts::RoundBf16<f32>>>(level),
        _ => entry::<Map<casts::RoundByte<i32>>>(level),
    }
}

pub fn nonzero(dtype: DType, level: Level) -> Entry {
    typed!(dtype, any, T => entry::<Map<casts::NonZero<T>>>(level))
}

pub fn copy(size: usize, level: Level) -> Entry {
    sized!(size, T => entry::<Map<Same<T>>>(level))
}

pub fn widen(dtype: DType, level: Level) -> Entry {
    converting!(dtype, loading, P => entry::<Map<P>>(level))
}

pub fn narrow(dtype: DType, level: Level) -> Entry {
    converting!(dtype, storing, P => entry::<Map<P>>(level))
}

pub fn spread(size: usize, level: Level) -> Entry {
    sized!(size, T => entry::<map::Spread<T>>(level))
}

/// The kernel of chains, where there is one.
pub fn blocks(level: Level) -> Option<Entry> {
    #[cfg(target_arch = "x86_64")]
    if level.name() == "avx512" {
        return Some(entry::<block::Blocks>(level));
    }
    None
}

pub fn leaf(level: Level) -> Entry {
    entry::<map::Leaf>(level)
}

pub fn read(dtype: DType, backwards: bool, level: Level) -> Entry {
    converting!(dtype, loading, P => match backwards {
        true => entry::<Read<P, true>>(level),
        false => entry::<Read<P, false>>(level),
    })
}

pub fn pick_bytes(level: Level) -> Entry {
    entry::<memory::PickBytes>(level)
}

pub fn write(dtype: DType, level: Level) -> Entry {
    converting!(dtype, storing, P => entry::<Write<P>>(level))
}

pub fn gather(size: usize) -> Entry {
    sized!(size, any, T => scalar::<Points<memory::Gather<T>>>())
}

pub fn scatter(size: usize) -> Entry {
    sized!(size, any, T => scalar::<Points<memory::Scatter<T>>>())
}

pub fn combine(op: Op, dtype: DType, in_lines: bool, level: Level) -> Entry {
    use arithmetic::*;
    macro_rules! table {
        ($($name:ident $family:tt),*) => {
            match (op, in_lines) {
                $((Op::$name, true) => typed!(dtype, $family, T => entry::<CombineLines<$name<T>>>(level)),
                (Op::$name, false) => typed!(dtype, $family, T => scalar::<Points<Combine<$name<T>>>>()),)*
                other => unreachable!("{other:?} does not combine"),
            }
        };
    }
    table!(Add any, Mul any, Maximum real, Minimum real)
}

pub fn fold(reduction: Reduction, dtype: DType, across: bool, level: Level) -> Entry {
    use fold::{Across, Down};
    use reductions::{Max, Min, Prod, Sum};
    macro_rules! table {
        ($($name:ident $family:tt),*) => {
            match (reduction, across) {
                $((Reduction::$name, true) => typed!(dtype, $family, T => entry::<Across<$name<T>>>(level)),
                (Reduction::$name, false) => typed!(dtype, $family, T => entry::<Down<$name<T>>>(level)),)*
            }
        };
    }
    table!(Sum any, Prod any, Max real, Min real)
}

/// The type of a reduction's accumulators.
pub fn accumulator(reduction: Reduction, dtype: DType) -> DType {
    match (reduction, dtype) {
        (Reduction::Sum | Reduction::Prod, DType::F32) => DType::F64,
        (Reduction::Sum | Reduction::Prod, DType::C64) => DType::C128,
        _ => dtype,
    }
}
