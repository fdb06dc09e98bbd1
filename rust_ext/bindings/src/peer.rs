//! Kernels that call the `strided-kernel` crate. Layouts come in slot order, with the result last.

use pyo3::exceptions::PyNotImplementedError;
use pyo3::prelude::*;
use stridebench_peer::{Operation, StridedError, View};

use crate::executor::get_num_threads;
use crate::kernel::{Kernel, Layout};

#[pyfunction]
pub fn peer_mul(layouts: [Layout; 3]) -> PyResult<Kernel> {
    let [lhs, rhs, out] = views(layouts)?;
    kernel(size(&out), Ok(Operation::Mul { out, lhs, rhs }))
}

#[pyfunction]
pub fn peer_gather(dim: usize, layouts: [Layout; 3]) -> PyResult<Kernel> {
    let [input, index, out] = views(layouts)?;
    let axis = input.dims.len() - 1 - dim;
    kernel(size(&out), Operation::gather(out, input, axis, index))
}

#[pyfunction]
pub fn peer_scatter(dim: usize, layouts: [Layout; 4]) -> PyResult<Kernel> {
    let [input, index, source, out] = views(layouts)?;
    let axis = input.dims.len() - 1 - dim;
    kernel(size(&out), Operation::scatter(out, input, axis, index, source))
}

/// The same memory with the axes reversed, which makes a row-major tensor column-major.
fn views<const N: usize>(layouts: [Layout; N]) -> PyResult<[View; N]> {
    let dtypes = layouts.iter().map(Layout::dtype).collect::<PyResult<Vec<_>>>()?;
    Ok(std::array::from_fn(|slot| View {
        slot,
        dtype: dtypes[slot],
        dims: layouts[slot].shape.iter().rev().copied().collect(),
        strides: layouts[slot].strides.iter().rev().copied().collect(),
    }))
}

fn size(view: &View) -> usize {
    view.dims.iter().product()
}

fn kernel(elements: usize, call: Result<Operation, StridedError>) -> PyResult<Kernel> {
    let refused =
        |error: StridedError| PyNotImplementedError::new_err(format!("strided-kernel: {error}"));
    let call = call.map_err(refused)?;
    Ok(Kernel::new(elements, move |slots| {
        // SAFETY: `Kernel::run`'s promise.
        unsafe { call.run(slots, get_num_threads()) }.map_err(refused)
    }))
}
