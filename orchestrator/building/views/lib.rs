//! Typed strided views, for kernels that stridebench times.
//!
//! A kernel is a public function with an op's name that takes [`View`]s and one [`ViewMut`]. The
//! mutable view shares no memory with any other, and no two of its positions are one element.

#[doc(hidden)]
pub mod abi;
mod view;

use std::fmt::Debug;
use std::ops::{Add, AddAssign, Mul, MulAssign};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use half::{bf16, f16};
pub use num_complex::{Complex32, Complex64};
pub use view::{Layout, View, ViewMut};

static THREADS: AtomicUsize = AtomicUsize::new(1);

/// How many threads the kernel may use. Rayon's global pool already has that many.
pub fn threads() -> usize {
    THREADS.load(Relaxed)
}

/// Ends the call, and makes its cell `unsupported` for this reason.
pub fn unsupported(reason: impl Into<String>) -> ! {
    std::panic::resume_unwind(Box::new(abi::Unsupported(reason.into())))
}

/// What every dtype but `bool` has in common.
pub trait Element:
    sealed::Sealed
    + Copy
    + Debug
    + Default
    + PartialEq
    + Send
    + Sync
    + Add<Output = Self>
    + Mul<Output = Self>
    + AddAssign
    + MulAssign
    + 'static
{
    /// As a config spells it, such as `"f32"` or `"c128"`.
    const DTYPE: &'static str;
}

/// The dtype of an index operand: `i32` or `i64`.
pub trait Position: Element + Into<i64> {
    /// The position among `extent` that this names. A negative one counts from the end.
    #[inline]
    fn among(self, extent: usize) -> usize {
        let index: i64 = self.into();
        (if index < 0 { index + extent as i64 } else { index }) as usize
    }
}

impl Position for i32 {}
impl Position for i64 {}

mod sealed {
    pub trait Sealed {
        /// DLPack's code for the kind of number.
        const CODE: u8;
    }
}

macro_rules! elements {
    ($($type:ty, $name:literal, $code:literal;)*) => {$(
        impl sealed::Sealed for $type {
            const CODE: u8 = $code;
        }
        impl Element for $type {
            const DTYPE: &'static str = $name;
        }
    )*};
}

elements! {
    f16, "f16", 2;
    bf16, "bf16", 4;
    f32, "f32", 2;
    f64, "f64", 2;
    Complex32, "c64", 5;
    Complex64, "c128", 5;
    i32, "i32", 0;
    i64, "i64", 0;
    u8, "u8", 1;
}

impl sealed::Sealed for bool {
    const CODE: u8 = 6;
}
