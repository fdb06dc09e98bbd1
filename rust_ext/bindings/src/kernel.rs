//! Turns a `runners.ops.program.Program` into plans.

use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use stridebench_expressions::{self as expressions, Program};
use stridebench_kernels::{DType, Machine, Slots};

use crate::pass::{Pass, dtype};

/// Calls on fewer elements keep the GIL: they take microseconds, and getting it back from a busy
/// thread takes milliseconds.
const LONG_CALL: usize = 1 << 15;

type Body = dyn Fn(Slots) -> PyResult<()> + Send + Sync;

/// Native code for one set of layouts. Only a `Dispatcher` can run it.
#[pyclass(frozen, module = "runners._native")]
pub struct Kernel {
    body: Box<Body>,
    elements: usize,
}

impl Kernel {
    pub fn new(
        elements: usize,
        body: impl Fn(Slots) -> PyResult<()> + Send + Sync + 'static,
    ) -> Self {
        Self { body: Box::new(body), elements }
    }

    /// # Safety
    /// `addresses` are those of tensors with the layouts that the kernel was made for.
    pub unsafe fn run(&self, py: Python, addresses: &[*mut u8]) -> PyResult<()> {
        let slots = Slots(addresses);
        if self.elements < LONG_CALL {
            (self.body)(slots)
        } else {
            py.detach(move || (self.body)(slots))
        }
    }
}

/// A program whose sizes and strides may be symbols.
#[pyclass(frozen, module = "runners._native")]
pub struct Template {
    passes: Vec<Pass>,
    /// The same, with the sizes that were planned last.
    sized: Mutex<Vec<expressions::Pass>>,
}

#[pyfunction]
pub fn compile(program: &Bound<PyAny>) -> PyResult<Template> {
    let slots = program.getattr("slots")?.try_iter()?;
    let dtypes = slots.map(|slot| dtype(&slot?.getattr("dtype")?.extract::<String>()?));
    let dtypes: Vec<_> = dtypes.collect::<PyResult<_>>()?;
    let passes: Vec<Pass> = program.getattr("passes")?.extract()?;
    let sized = Mutex::new(passes.iter().map(|pass| pass.blank(&dtypes)).collect());
    Ok(Template { passes, sized })
}

impl Template {
    /// Plans the program for the sizes that gave its tape these `results`.
    pub fn kernel(&self, results: &[i64]) -> Kernel {
        let mut passes = self.sized.lock().unwrap_or_else(PoisonError::into_inner);
        self.passes.iter().zip(passes.iter_mut()).for_each(|(own, to)| own.fill(to, results));
        let program = Program::new(&passes, Machine::host());
        let elements = passes.iter().map(|pass| pass.plain.shape.iter().product::<usize>()).sum();
        Kernel::new(elements, move |slots| {
            // SAFETY: `Kernel::run`'s promise. Lowering and `bind` keep passes in their slots.
            let outcome = unsafe { program.run(slots) };
            outcome.map_err(|error| PyIndexError::new_err(error.to_string()))
        })
    }
}

#[derive(FromPyObject)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    dtype: String,
}

impl Layout {
    pub fn dtype(&self) -> PyResult<DType> {
        dtype(&self.dtype)
    }
}
