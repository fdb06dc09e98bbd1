//! Turns a `runners.ops.program.Program` into plans.

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use stridebench_kernels::{self as kernels, Combine, DType, Flip, Machine, Plan, Slots};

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

#[pyfunction]
pub fn compile(program: Program) -> PyResult<Kernel> {
    let dtypes = program.slots.iter().map(Layout::dtype).collect::<PyResult<Vec<_>>>()?;
    let passes =
        program.passes.into_iter().map(|pass| pass.typed(&dtypes)).collect::<PyResult<Vec<_>>>()?;
    let plans = Plan::all(&passes, Machine::host());
    let elements = passes.iter().map(|pass| pass.shape.iter().product::<usize>()).sum();
    Ok(Kernel::new(elements, move |slots| {
        // SAFETY: `Kernel::run`'s promise, and lowering keeps passes inside their slots.
        let outcome = plans.iter().try_for_each(|plan| unsafe { plan.run(slots) });
        outcome.map_err(|error| PyIndexError::new_err(error.to_string()))
    }))
}

#[derive(FromPyObject)]
pub struct Program {
    slots: Vec<Layout>,
    passes: Vec<Pass>,
}

#[derive(FromPyObject)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    dtype: String,
}

#[derive(FromPyObject)]
struct Pass {
    shape: Vec<usize>,
    target: Access,
    factors: Vec<Access>,
    combine: String,
}

#[derive(FromPyObject)]
struct Access {
    slot: usize,
    strides: Vec<isize>,
    lookups: Vec<Lookup>,
    conj: bool,
    neg: bool,
    offset: isize,
}

#[derive(FromPyObject)]
struct Lookup {
    slot: usize,
    strides: Vec<isize>,
    digits: Vec<(usize, isize)>,
    wrap: bool,
    offset: isize,
}

impl Layout {
    pub fn dtype(&self) -> PyResult<DType> {
        Ok(match self.dtype.as_str() {
            "f16" => DType::F16,
            "bf16" => DType::Bf16,
            "f32" => DType::F32,
            "f64" => DType::F64,
            "c64" => DType::C64,
            "c128" => DType::C128,
            "i32" => DType::I32,
            "i64" => DType::I64,
            other => return Err(PyValueError::new_err(format!("no dtype is called {other}"))),
        })
    }
}

impl Pass {
    fn typed(self, dtypes: &[DType]) -> PyResult<kernels::Pass> {
        let combine = match self.combine.as_str() {
            "set" => Combine::Set,
            "add" => Combine::Add,
            "mul" => Combine::Mul,
            "max" => Combine::Max,
            "min" => Combine::Min,
            "divide" => Combine::Divide,
            other => {
                return Err(PyValueError::new_err(format!("no way to combine is called {other}")));
            }
        };
        let factors = self.factors.into_iter().map(|factor| factor.typed(dtypes)).collect();
        Ok(kernels::Pass { shape: self.shape, target: self.target.typed(dtypes), factors, combine })
    }
}

impl Access {
    fn typed(self, dtypes: &[DType]) -> kernels::Access {
        let Self { slot, strides, lookups, conj, neg, offset } = self;
        let lookups = lookups.into_iter().map(|Lookup { slot, strides, digits, wrap, offset }| {
            kernels::Lookup { slot, dtype: dtypes[slot], offset, strides, digits, wrap }
        });
        let flip = Flip { conj, neg };
        kernels::Access {
            slot,
            dtype: dtypes[slot],
            offset,
            strides,
            lookups: lookups.collect(),
            flip,
        }
    }
}
