//! The `ndarray` crate: fixed ranks where it has them, and rayon on large calls.

use ndarray::parallel::prelude::*;
use ndarray::{ArrayView, ArrayViewMut, Axis, Ix1, Ix2, Ix3, Ix4, IxDyn, RemoveAxis, Zip};
use stridebench::{Element, View, ViewMut, threads, unsupported};

/// Elements. PyTorch's own grain.
const PARALLEL_FROM: usize = 1 << 15;

macro_rules! each {
    ($zip:expr, $elements:expr, $body:expr) => {
        if threads() > 1 && $elements >= PARALLEL_FROM {
            $zip.par_for_each($body)
        } else {
            $zip.for_each($body)
        }
    };
}

/// A fixed rank is many times quicker than `IxDyn` on short rows.
macro_rules! fixed {
    ($view:expr, $rank:ty) => {
        $view.into_dimensionality::<$rank>().expect("the rank was matched")
    };
}

pub fn mul<T: Element>(lhs: View<T>, rhs: View<T>, out: ViewMut<T>) {
    let (elements, lhs, rhs, out) = (out.len(), lhs.ndarray(), rhs.ndarray(), out.ndarray());
    macro_rules! product {
        ($rank:ty) => {{
            let zip = Zip::from(fixed!(out, $rank)).and_broadcast(&lhs).and_broadcast(&rhs);
            each!(zip, elements, |out, &a, &b| *out = a * b)
        }};
    }
    match out.ndim() {
        2 => product!(Ix2),
        3 => product!(Ix3),
        4 => product!(Ix4),
        _ => product!(IxDyn),
    }
}

macro_rules! by_rank {
    ($function:ident($written:ident, $read:ident, $dim:ident, $index:ident $(, $rest:expr)*)) => {{
        let (written, read, axis) = ($written.ndarray(), $read.ndarray(), Axis($dim));
        if $index.shape().len() != 1 {
            unsupported("only an index with one axis");
        }
        let index = fixed!($index.ndarray(), Ix1);
        match written.ndim() {
            0 => unsupported("only tensors with axes"),
            2 => $function(fixed!(written, Ix2), fixed!(read, Ix2), axis, index $(, $rest)*),
            3 => $function(fixed!(written, Ix3), fixed!(read, Ix3), axis, index $(, $rest)*),
            _ => $function(written, read, axis, index $(, $rest)*),
        }
    }};
}

pub fn index_select<T: Element>(input: View<T>, dim: usize, index: View<i64>, out: ViewMut<T>) {
    by_rank!(select(out, input, dim, index))
}

pub fn index_copy_<T: Element>(input: ViewMut<T>, dim: usize, index: View<i64>, source: View<T>) {
    by_rank!(update(input, source, dim, index, |old, &new| *old = new))
}

pub fn index_add_<T: Element>(input: ViewMut<T>, dim: usize, index: View<i64>, source: View<T>) {
    if size_of::<T>() == 2 {
        unsupported("a 16-bit sum would round at each update");
    }
    by_rank!(update(input, source, dim, index, |old, &new| *old += new))
}

fn select<T: Element, D: RemoveAxis>(
    mut out: ArrayViewMut<T, D>,
    input: ArrayView<T, D>,
    axis: Axis,
    index: ArrayView<i64, Ix1>,
) {
    let elements = out.len();
    if input.stride_of(axis) == 1 {
        let lanes = Zip::from(out.lanes_mut(axis)).and(input.lanes(axis));
        each!(lanes, elements, |out, lane| {
            Zip::from(out).and(index).for_each(|out, &at| *out = lane[at as usize])
        })
    } else {
        let slices = Zip::from(out.axis_iter_mut(axis)).and(index);
        each!(slices, elements, |mut out, &at| out.assign(&input.index_axis(axis, at as usize)))
    }
}

fn update<T: Element, D: RemoveAxis>(
    mut input: ArrayViewMut<T, D>,
    source: ArrayView<T, D>,
    axis: Axis,
    index: ArrayView<i64, Ix1>,
    join: impl Fn(&mut T, &T) + Copy + Send + Sync,
) {
    if input.stride_of(axis) == 1 {
        let lanes = Zip::from(input.lanes_mut(axis)).and(source.lanes(axis));
        each!(lanes, source.len(), |mut lane, new| {
            Zip::from(new).and(index).for_each(|new, &at| join(&mut lane[at as usize], new))
        })
    } else {
        // Indices may repeat, so each thread takes the updates to its own part of the axis.
        let parts = if source.len() >= PARALLEL_FROM { threads() } else { 1 };
        let length = input.len_of(axis).div_ceil(parts).max(1);
        let own = |(part, mut owned): (usize, ArrayViewMut<T, D>)| {
            for (slice, &at) in source.axis_iter(axis).zip(index) {
                let at = (at as usize).wrapping_sub(part * length);
                if at < length {
                    owned.index_axis_mut(axis, at).zip_mut_with(&slice, join);
                }
            }
        };
        let chunks = input.axis_chunks_iter_mut(axis, length);
        if parts > 1 {
            chunks.into_par_iter().enumerate().for_each(own)
        } else {
            chunks.enumerate().for_each(own)
        }
    }
}
