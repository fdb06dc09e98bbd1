//! What Python prepares once for many sizes, and the work that it gives for one set of them.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use smallvec::SmallVec;

use crate::arguments::Arguments;
use crate::cuda::Launches;
use crate::kernel::{Kernel, Template};
use crate::tape::{Number, Replay};
use crate::tensor::{CPU, Torch, View};

/// Two huge pages: wherever a tensor of this size starts, it holds a whole one.
const HUGE_FROM: usize = 4 << 20;

/// A `runners.kernels.dispatch.Recipe`.
#[derive(FromPyObject)]
pub struct Recipe {
    pub replay: Py<Replay>,
    launch: Launch,
    extras: Vec<Extra>,
    result: usize,
    returned: Vec<usize>,
    may_be_result: Vec<bool>,
    check_overlap: Py<PyAny>,
}

#[derive(FromPyObject)]
enum Launch {
    Template(Py<Template>),
    Cuda(Py<Launches>),
    Kernel(Py<Kernel>),
    Python(Py<PyAny>),
}

#[derive(FromPyObject)]
enum Extra {
    New { allocate: Py<PyAny>, shape: Vec<Number>, strides: Vec<Number>, dtype: Py<PyAny> },
    Constant(Py<PyAny>),
}

impl Recipe {
    fn check_overlaps<'py>(&self, py: Python<'py>, call: &Arguments<'py>) -> PyResult<()> {
        let target = call.bytes(self.result);
        for slot in (0..call.tensors.len()).filter(|&slot| slot != self.result) {
            let other = call.bytes(slot);
            let harmless = other.start == target.start && self.may_be_result[slot];
            if other.start < target.end && target.start < other.end && !harmless {
                self.check_overlap.call1(py, (PyList::new(py, &call.tensors)?, slot))?;
            }
        }
        Ok(())
    }
}

/// A recipe, worked out for one set of sizes.
pub struct Ready {
    recipe: Arc<Recipe>,
    results: Vec<i64>,
    /// What a `Template` came to.
    kernel: Option<Kernel>,
    /// The arguments that allocate each new extra.
    allocations: SmallVec<[Py<PyTuple>; 2]>,
}

impl Ready {
    pub fn new(py: Python, recipe: Arc<Recipe>, mut results: Vec<i64>) -> PyResult<Self> {
        let tuple =
            |numbers: &[Number]| PyTuple::new(py, numbers.iter().map(|n| n.given(&results)));
        let mut allocations = SmallVec::new();
        for extra in &recipe.extras {
            if let Extra::New { shape, strides, dtype, .. } = extra {
                allocations
                    .push((tuple(shape)?, tuple(strides)?, dtype).into_pyobject(py)?.unbind());
            }
        }
        let kernel = match &recipe.launch {
            Launch::Template(template) => {
                Some(template.get().kernel(&std::mem::take(&mut results)))
            }
            _ => None,
        };
        Ok(Self { recipe, results, kernel, allocations })
    }

    /// `call` has the key that this was made for, and is plain.
    pub fn run<'py>(
        &self,
        py: Python<'py>,
        torch: &Torch,
        call: &mut Arguments<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let recipe = &*self.recipe;
        if let Some(written) = call.tensors.get(recipe.result) {
            recipe.check_overlaps(py, call)?;
            torch.state.mark_written(written);
        }
        let mut allocations = self.allocations.iter();
        for extra in &recipe.extras {
            let tensor = match extra {
                Extra::Constant(tensor) => tensor.bind(py).clone(),
                Extra::New { allocate, .. } => {
                    allocate.bind(py).call1(allocations.next().expect("one for each").bind(py))?
                }
            };
            let view = torch.view(&tensor)?;
            advise_huge_pages(&view);
            call.addresses.push(view.address());
            call.tensors.push(tensor);
        }
        // SAFETY: the work was planned for these layouts, and overlaps are refused above.
        unsafe {
            match (&self.kernel, &recipe.launch) {
                (Some(kernel), _) => kernel.run(py, &call.addresses)?,
                (_, Launch::Kernel(kernel)) => kernel.get().run(py, &call.addresses)?,
                (_, Launch::Cuda(cuda)) => cuda.get().run(py, &self.results, &call.addresses)?,
                (_, Launch::Python(run)) => {
                    drop(run.call1(py, (PyList::new(py, &call.tensors)?,))?)
                }
                (None, Launch::Template(_)) => unreachable!("`new` plans a template"),
            }
        }
        if recipe.returned.is_empty() {
            return Ok(call.tensors.swap_remove(recipe.result));
        }
        Ok(PyTuple::new(py, recipe.returned.iter().map(|&slot| &call.tensors[slot]))?.into_any())
    }
}

/// A large new tensor is fresh from the system, and a fault for every 4 KB costs several times
/// the work that fills it.
fn advise_huge_pages(view: &View) {
    const HUGE_PAGE: usize = HUGE_FROM / 2;
    let span = view.span();
    if view.device_type == CPU && span >= HUGE_FROM {
        let skipped = view.address().align_offset(HUGE_PAGE);
        let whole = (span - skipped) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the pages are the tensor's own, and advice changes no contents. It may be refused.
        unsafe { libc::madvise(view.address().add(skipped).cast(), whole, libc::MADV_HUGEPAGE) };
    }
}
