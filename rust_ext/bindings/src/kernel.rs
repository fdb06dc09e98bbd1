//! Turns a `runners.ops.program.Program` into plans.

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use smallvec::SmallVec;
use stridebench_kernels::{self as kernels, Combine, DType, Flip, Machine, Plan, Slots};

use crate::tape::Number;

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
    dtypes: Vec<DType>,
    passes: Vec<Pass>,
}

#[pyfunction]
pub fn compile(program: &Bound<PyAny>) -> PyResult<Template> {
    let slots = program.getattr("slots")?.try_iter()?;
    let dtypes = slots.map(|slot| dtype(&slot?.getattr("dtype")?.extract::<String>()?));
    let passes = program.getattr("passes")?.extract()?;
    Ok(Template { dtypes: dtypes.collect::<PyResult<_>>()?, passes })
}

impl Template {
    /// Plans the program for the sizes that gave its tape these `results`.
    pub fn kernel(&self, results: &[i64]) -> Kernel {
        let passes: SmallVec<[_; 1]> =
            self.passes.iter().map(|pass| pass.given(&self.dtypes, results)).collect();
        let plans = Plan::all(&passes, Machine::host());
        let elements = passes.iter().map(|pass| pass.shape.iter().product::<usize>()).sum();
        Kernel::new(elements, move |slots| {
            // SAFETY: `Kernel::run`'s promise. Lowering and `bind` keep passes in their slots.
            let outcome = plans.iter().try_for_each(|plan| unsafe { plan.run(slots) });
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

#[derive(FromPyObject)]
struct Pass {
    shape: Vec<Number>,
    target: Access,
    factors: Vec<Access>,
    #[pyo3(from_py_with = combine)]
    combine: Combine,
}

#[derive(FromPyObject)]
struct Access {
    slot: usize,
    strides: Vec<Number>,
    lookups: Vec<Lookup>,
    conj: bool,
    neg: bool,
    offset: Number,
}

#[derive(FromPyObject)]
struct Lookup {
    slot: usize,
    strides: Vec<Number>,
    digits: Vec<(Number, Number)>,
    wrap: bool,
    offset: Number,
}

impl Layout {
    pub fn dtype(&self) -> PyResult<DType> {
        dtype(&self.dtype)
    }
}

fn dtype(name: &str) -> PyResult<DType> {
    Ok(match name {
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

fn combine(name: &Bound<PyAny>) -> PyResult<Combine> {
    Ok(match name.extract::<String>()?.as_str() {
        "set" => Combine::Set,
        "add" => Combine::Add,
        "mul" => Combine::Mul,
        "max" => Combine::Max,
        "min" => Combine::Min,
        "divide" => Combine::Divide,
        other => return Err(PyValueError::new_err(format!("no way to combine is called {other}"))),
    })
}

impl Pass {
    fn given(&self, dtypes: &[DType], results: &[i64]) -> kernels::Pass {
        kernels::Pass {
            shape: self.shape.iter().map(|extent| extent.given(results) as usize).collect(),
            target: self.target.given(dtypes, results),
            factors: self.factors.iter().map(|factor| factor.given(dtypes, results)).collect(),
            combine: self.combine,
        }
    }
}

impl Access {
    fn given(&self, dtypes: &[DType], results: &[i64]) -> kernels::Access {
        let value = |number: &Number| number.given(results) as isize;
        let lookups = self.lookups.iter().map(|lookup| kernels::Lookup {
            slot: lookup.slot,
            dtype: dtypes[lookup.slot],
            offset: value(&lookup.offset),
            strides: lookup.strides.iter().map(value).collect(),
            digits: lookup.digits.iter().map(|(n, s)| (value(n) as usize, value(s))).collect(),
            wrap: lookup.wrap,
        });
        kernels::Access {
            slot: self.slot,
            dtype: dtypes[self.slot],
            offset: value(&self.offset),
            strides: self.strides.iter().map(value).collect(),
            lookups: lookups.collect(),
            flip: Flip { conj: self.conj, neg: self.neg },
        }
    }
}
