//! What a pass computes at one point, as a type, so that each kernel is compiled for it.

use crate::axes::each;
use crate::element::{Arith, Element};
use crate::{Combine, DType, Flip, Level, Pass};

/// Everything that selects a compiled kernel.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub level: Level,
    pub dtype: DType,
    pub combine: Combine,
    pub product: bool,
}

impl Spec {
    pub fn of(pass: &Pass, level: Level) -> Self {
        let product = pass.factors.len() == 2;
        let may_multiply = matches!(pass.combine, Combine::Set | Combine::Add);
        assert!(pass.factors.len() == 1 || (product && may_multiply), "wrong number of factors");
        Self { level, dtype: pass.target.dtype, combine: pass.combine, product }
    }
}

pub trait Formula {
    const COMBINE: Combine;
    const PRODUCT: bool;
    /// How the old value of the target joins the new one, if by arithmetic on two elements.
    const ARITH: Option<Arith> = match Self::COMBINE {
        Combine::Set | Combine::Divide => None,
        Combine::Add => Some(Arith::Add),
        Combine::Mul => Some(Arith::Mul),
        Combine::Max => Some(Arith::Max),
        Combine::Min => Some(Arith::Min),
    };

    /// # Safety
    /// `at` holds the addresses of a target element and of its factors.
    #[inline(always)]
    unsafe fn point<T: Element>(at: [*mut u8; 3], flips: [Flip; 2]) {
        let [target, a, b] = each(|k| at[k].cast::<T>());
        // SAFETY: the caller's promise; a count is the one factor that is not a `T`.
        unsafe {
            if Self::COMBINE == Combine::Divide {
                return *target = (*target).divide((*a.cast::<i64>()).max(1));
            }
            let mut value = (*a).flip(flips[0]);
            if Self::PRODUCT {
                value = value.apply(Arith::Mul, (*b).flip(flips[1]));
            }
            *target = Self::ARITH.map_or(value, |op| (*target).apply(op, value));
        }
    }
}

/// Evaluates `$body` with `$T` as the element type of a [`Spec`] and `$F` as its [`Formula`].
macro_rules! specialised {
    ($spec:expr, $T:ident, $F:ident => $body:expr) => {
        specialised!(@ $spec, $T, $F, $body, Set false, Set true, Add false, Add true, Mul false,
            Max false, Min false, Divide false)
    };
    (@ $spec:expr, $T:ident, $F:ident, $body:expr, $($combine:ident $product:literal),*) => {
        match ($spec.combine, $spec.product) {
            $(($crate::Combine::$combine, $product) => {
                struct $F;
                impl $crate::formula::Formula for $F {
                    const COMBINE: $crate::Combine = $crate::Combine::$combine;
                    const PRODUCT: bool = $product;
                }
                $crate::with_element!($spec.dtype, $T => $body)
            })*
            _ => unreachable!("`Spec::of` refuses other products"),
        }
    };
}
pub(crate) use specialised;
