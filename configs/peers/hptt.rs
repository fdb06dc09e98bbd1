//! The `hptt` crate: a dense tensor with its axes permuted, times a number.
//!
//! Its interface estimates a plan in each call, which takes microseconds.

use hptt::MemoryOrder::RowMajor;
use stridebench::{Layout, View, ViewMut, threads, unsupported};

pub trait Real: Copy + 'static {
    const TRANSPOSE: Transpose<Self>;
    const ZERO: Self;
}

type Transpose<T> =
    fn(&[usize], T, &[T], &[usize], T, &mut [T], usize, hptt::MemoryOrder) -> hptt::Result<()>;

impl Real for f32 {
    const TRANSPOSE: Transpose<Self> = hptt::transpose_f32;
    const ZERO: Self = 0.0;
}

impl Real for f64 {
    const TRANSPOSE: Transpose<Self> = hptt::transpose_f64;
    const ZERO: Self = 0.0;
}

pub fn plan_mul<T: Real>(
    lhs: Layout<T>,
    rhs: Layout<T>,
    out: Layout<T>,
) -> impl FnMut(View<T>, View<T>, ViewMut<T>) -> hptt::Result<()> {
    if rhs.shape.iter().product::<usize>() != 1 || lhs.shape != out.shape || out.shape.len() < 2 {
        unsupported("only a permuted tensor times one number");
    }
    let (read, written) = (dense_order(&lhs), dense_order(&out));
    let shape: Vec<_> = read.iter().map(|&axis| lhs.shape[axis]).collect();
    let place = |axis| read.iter().position(|other| other == axis).expect("the axes are the same");
    let permutation: Vec<_> = written.iter().map(place).collect();
    move |lhs, rhs, mut out| {
        let (factor, input) = (rhs.storage()[0], lhs.storage());
        T::TRANSPOSE(
            &permutation,
            factor,
            input,
            &shape,
            T::ZERO,
            out.storage(),
            threads(),
            RowMajor,
        )
    }
}

/// The axes of a tensor that has no gaps, slowest first.
fn dense_order<T>(layout: &Layout<T>) -> Vec<usize> {
    let mut axes: Vec<_> = (0..layout.shape.len()).collect();
    axes.sort_by_key(|&axis| -layout.strides[axis]);
    let mut step = 1;
    for &axis in axes.iter().rev() {
        if layout.shape[axis] != 1 && layout.strides[axis] as usize != step {
            unsupported("only tensors without gaps or repeats");
        }
        step *= layout.shape[axis];
    }
    axes
}
