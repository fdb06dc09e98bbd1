//! Kernels that call the `strided-kernel` crate. Layouts come in slot order, with the result last.

use pyo3::exceptions::PyNotImplementedError;
use pyo3::prelude::*;
use stridebench_peer::{Operation, StridedError, View};

use crate::executor::get_num_threads;
use crate::kernel::{Kernel, Layout};

#[pyfunction]
pub fn peer_mul(layouts: [Layout; 3]) -> PyResult<Kernel> {
    kernel(size(&layouts), Operation::mul(views(layouts)?))
}

#[pyfunction]
pub fn peer_gather(dim: usize, layouts: [Layout; 3]) -> PyResult<Kernel> {
    kernel(size(&layouts), Operation::gather(dim, views(layouts)?))
}

#[pyfunction]
pub fn peer_scatter(dim: usize, layouts: [Layout; 4]) -> PyResult<Kernel> {
    kernel(size(&layouts), Operation::scatter(dim, views(layouts)?))
}

fn views<const N: usize>(layouts: [Layout; N]) -> PyResult<[View; N]> {
    let mut dtypes = layouts.iter().map(Layout::dtype).collect::<PyResult<Vec<_>>>()?.into_iter();
    Ok(layouts.map(|Layout { shape, strides, .. }| View {
        dtype: dtypes.next().expect("each has one"),
        shape,
        strides,
    }))
}

fn size(layouts: &[Layout]) -> usize {
    layouts[layouts.len() - 1].shape.iter().product()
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
