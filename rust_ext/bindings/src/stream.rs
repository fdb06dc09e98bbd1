//! The limit's streaming pass, over tensors.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use stridebench_kernels::{Machine, stream};

use crate::kernel::Kernel;
use crate::tensor::{CPU, Torch};

#[pyclass(frozen, module = "runners._native")]
pub struct Stream {
    kernel: Kernel,
    addresses: Vec<usize>,
    /// Keeps the memory alive.
    _tensors: Vec<Py<PyAny>>,
}

#[pymethods]
impl Stream {
    #[new]
    fn new<'py>(
        mut reads: Vec<Bound<'py, PyAny>>,
        write: Bound<'py, PyAny>,
        variant: usize,
    ) -> PyResult<Self> {
        let torch = Torch::get(write.py())?;
        reads.push(write);
        let (mut addresses, mut lengths) = (Vec::new(), Vec::new());
        for tensor in &reads {
            let view = torch.view(tensor)?;
            let bytes = view.layout()[0].iter().product::<i64>() as usize * view.element_size();
            if view.device_type != CPU || view.span() != bytes {
                return Err(PyValueError::new_err("a stream needs contiguous tensors on the CPU"));
            }
            addresses.push(view.address().expose_provenance());
            lengths.push(bytes);
        }
        let kernel = Kernel::new(lengths.iter().sum::<usize>() / 8, move |slots| {
            // SAFETY: the lengths are those of the tensors.
            unsafe {
                stream::run(Machine::host().level, slots, &lengths, variant % stream::VARIANTS)
            };
            Ok(())
        });
        Ok(Self { kernel, addresses, _tensors: reads.into_iter().map(Bound::unbind).collect() })
    }

    fn __call__(&self, py: Python) -> PyResult<()> {
        let addresses: smallvec::SmallVec<[*mut u8; 8]> = self
            .addresses
            .iter()
            .map(|&address| std::ptr::with_exposed_provenance_mut(address))
            .collect();
        // SAFETY: the tensors are kept alive.
        unsafe { self.kernel.run(py, &addresses) }
    }
}
