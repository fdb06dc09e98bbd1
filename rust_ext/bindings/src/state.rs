//! What PyTorch's dispatcher and autograd keep about a tensor and a thread, read without Python.

use std::cell::Cell;

use pyo3::prelude::*;

use crate::library::Library;
use crate::tensor::handle;

pub struct State {
    /// Words of a `TensorImpl`, as `runners.kernels.fields` finds them.
    keys_at: usize,
    counter_at: usize,
    grad_mode: unsafe extern "C" fn() -> bool,
    /// Takes a `TensorImpl`.
    requires_grad: unsafe extern "C" fn(*const i64) -> bool,
    /// Takes the address of an `at::Tensor`. It throws only for one with no version counter.
    bump_version: unsafe extern "C" fn(*const usize),
}

/// The `TensorImpl` of a tensor object.
fn fields(tensor: &Bound<PyAny>) -> *const i64 {
    // SAFETY: `Torch::find` has checked where a tensor object keeps its `at::Tensor`.
    std::ptr::with_exposed_provenance(unsafe { *handle(tensor) })
}

/// Every `tensor` that its methods take must be one.
impl State {
    pub fn find(py: Python) -> PyResult<Self> {
        let positions = py.import("runners.kernels.fields")?.call_method0("positions")?;
        let (keys_at, counter_at) = positions.extract()?;
        let (core, torch) = (Library::loaded(c"libc10.so")?, Library::loaded(c"libtorch_cpu.so")?);
        // SAFETY: shim.h gives the first one's type. The others' names spell out their parameters.
        unsafe {
            Ok(Self {
                keys_at,
                counter_at,
                grad_mode: torch.function(c"aoti_torch_grad_mode_is_enabled")?,
                requires_grad: core.function(c"_ZNK3c1010TensorImpl13requires_gradEv")?,
                bump_version: torch
                    .function(c"_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE")?,
            })
        }
    }

    /// The dispatch keys that this thread adds and removes.
    pub fn thread_keys(&self) -> PyResult<[i64; 2]> {
        thread_local!(static KEYS: Cell<*const [i64; 2]> = const { Cell::new(std::ptr::null()) });
        // SAFETY: the variable is two key sets. `dlsym` gives this thread's, which lasts as long.
        unsafe {
            if KEYS.get().is_null() {
                let name = c"_ZN3c104impl26raw_local_dispatch_key_setE";
                KEYS.set(Library::loaded(c"libc10.so")?.function(name)?);
            }
            Ok(*KEYS.get())
        }
    }

    pub fn keys(&self, tensor: &Bound<PyAny>) -> i64 {
        // SAFETY: the word was found in other tensors.
        unsafe { *fields(tensor).add(self.keys_at) }
    }

    /// Whether autograd would record an op on these.
    pub fn records(&self, tensors: &[Bound<PyAny>]) -> bool {
        // SAFETY: these read a flag of this thread, and of live tensors.
        unsafe { (self.grad_mode)() && tensors.iter().any(|t| (self.requires_grad)(fields(t))) }
    }

    /// Tells autograd of a write, so that it refuses to differentiate through the old values.
    pub fn mark_written(&self, tensor: &Bound<PyAny>) {
        // SAFETY: the word was found in other tensors, and with a counter nothing is thrown.
        unsafe {
            if *fields(tensor).add(self.counter_at) != 0 {
                (self.bump_version)(handle(tensor));
            }
        }
    }
}
