//! Kernels that call the `strided-kernel` crate. Layouts come in slot order, with the result last.

use pyo3::exceptions::PyNotImplementedError;
use pyo3::prelude::*;
use stridebench_peer::{Erased, ErasedView, Operation, StridedError, View};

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

/// Each view is a dtype, a shape and strides.
#[pyfunction]
pub fn peer_erased(
    op: &str,
    axes: Vec<usize>,
    views: Vec<(String, Vec<usize>, Vec<isize>)>,
) -> PyResult<Kernel> {
    let elements = views[0].1.iter().product();
    let views = views.into_iter().map(|(dtype, shape, strides)| {
        let lacking = || PyNotImplementedError::new_err(format!("strided-kernel has no {dtype}"));
        ErasedView::new(&dtype, shape, strides).ok_or_else(lacking)
    });
    let call = Erased::new(op, &axes, views.collect::<PyResult<_>>()?).map_err(refused)?;
    Ok(Kernel::new(elements, move |slots| {
        // SAFETY: `Kernel::run`'s promise.
        unsafe { call.run(slots.0, get_num_threads()) }.map_err(refused)
    }))
}

fn refused(error: StridedError) -> PyErr {
    PyNotImplementedError::new_err(format!("strided-kernel: {error}"))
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
    let call = call.map_err(refused)?;
    Ok(Kernel::new(elements, move |slots| {
        // SAFETY: `Kernel::run`'s promise.
        unsafe { call.run(slots, get_num_threads()) }.map_err(refused)
    }))
}
