//! Launches compiled Triton kernels through the CUDA driver. Triton's own launcher costs as much
//! as a whole PyTorch call, and some releases build one with a C compiler for each signature.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{from_ref, null, null_mut, with_exposed_provenance_mut};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use smallvec::SmallVec;

use crate::library::Library;
use crate::tape::Number;
use crate::tensor::Torch;

type Handle = *mut c_void;

/// cuda.h's `CUlaunchConfig`.
#[repr(C)]
struct Config {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    stream: Handle,
    attributes: &'static Attribute,
    attribute_count: c_uint,
}

/// A `CUlaunchAttribute`: its id, padding, and a union of 64 bytes.
#[repr(C)]
struct Attribute(c_uint, [u64; 8]);

/// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`, set to 1.
static START_EARLY: Attribute = Attribute(6, [1, 0, 0, 0, 0, 0, 0, 0]);

struct Driver {
    launch: unsafe extern "C" fn(&Config, Handle, *const *const i64, Handle) -> c_int,
    current_context: unsafe extern "C" fn(*mut Handle) -> c_int,
    push_context: unsafe extern "C" fn(Handle) -> c_int,
    pop_context: unsafe extern "C" fn(*mut Handle) -> c_int,
    describe_error: unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int,
}

impl Driver {
    fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static DRIVER: PyOnceLock<Driver> = PyOnceLock::new();
        DRIVER.get_or_try_init(py, || {
            let library = Library::loaded(c"libcuda.so.1")?;
            // SAFETY: the fields have the types that cuda.h gives these functions.
            unsafe {
                Ok(Self {
                    launch: library.function(c"cuLaunchKernelEx")?,
                    current_context: library.function(c"cuCtxGetCurrent")?,
                    push_context: library.function(c"cuCtxPushCurrent_v2")?,
                    pop_context: library.function(c"cuCtxPopCurrent_v2")?,
                    describe_error: library.function(c"cuGetErrorString")?,
                })
            }
        })
    }

    fn check(&self, status: c_int) -> PyResult<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text = null();
        // SAFETY: the driver gives a static string, or leaves null for a status it does not know.
        let text = unsafe {
            (self.describe_error)(status, &mut text);
            if text.is_null() { c"unknown" } else { CStr::from_ptr(text) }
        };
        Err(PyRuntimeError::new_err(format!("CUDA error {status}: {}", text.to_string_lossy())))
    }

    fn context(&self) -> PyResult<usize> {
        let mut context = null_mut();
        // SAFETY: it only writes the handle.
        self.check(unsafe { (self.current_context)(&mut context) })?;
        Ok(context.expose_provenance())
    }
}

/// A `runners.kernels.triton.launch.Launch`.
#[derive(FromPyObject)]
struct Launch {
    function: usize,
    threads: c_uint,
    shared_bytes: c_uint,
    early: bool,
    slots: Vec<usize>,
    programs: Number,
    numbers: Vec<Number>,
}

/// Kernels that are loaded in the current context, which is that of `device`.
#[pyclass(frozen, module = "runners._native")]
pub struct Launches {
    launches: Vec<Launch>,
    device: i32,
    context: usize,
}

#[pymethods]
impl Launches {
    #[new]
    fn new(py: Python, launches: Vec<Launch>, device: i32) -> PyResult<Self> {
        Ok(Self { launches, device, context: Driver::get(py)?.context()? })
    }
}

impl Launches {
    /// Queues the kernels on the device's current stream.
    ///
    /// # Safety
    /// `addresses` are those of tensors whose sizes gave `results`, on the kernels' own tape.
    pub unsafe fn run(&self, py: Python, results: &[i64], addresses: &[*mut u8]) -> PyResult<()> {
        let (driver, stream) = (Driver::get(py)?, Torch::get(py)?.stream(py, self.device)?);
        let addresses: SmallVec<[i64; 8]> =
            addresses.iter().map(|address| address.expose_provenance() as i64).collect();
        let queue = |launch: &Launch| {
            let numbers: SmallVec<[i64; 64]> =
                launch.numbers.iter().map(|number| number.given(results)).collect();
            // A narrower parameter is the first bytes of its i64. Triton adds two scratch pointers.
            let pointers = launch.slots.iter().map(|&slot| &addresses[slot]);
            let parameters: SmallVec<[_; 64]> =
                pointers.chain(&numbers).chain(&[0, 0]).map(from_ref).collect();
            let [function, stream] = [launch.function, stream].map(with_exposed_provenance_mut);
            let config = Config {
                grid: [launch.programs.given(results) as c_uint, 1, 1],
                block: [launch.threads, 1, 1],
                shared_bytes: launch.shared_bytes,
                stream,
                attributes: &START_EARLY,
                attribute_count: launch.early.into(),
            };
            // SAFETY: the caller's promise. The driver copies the parameters before it returns.
            driver.check(unsafe {
                (driver.launch)(&config, function, parameters.as_ptr(), null_mut())
            })
        };
        // A launch waits if the device's queue is full.
        py.detach(|| {
            if self.launches.is_empty() || driver.context()? == self.context {
                return self.launches.iter().try_for_each(queue);
            }
            // SAFETY: PyTorch keeps a device's context for the life of the process.
            unsafe {
                driver.check((driver.push_context)(with_exposed_provenance_mut(self.context)))?;
                let outcome = self.launches.iter().try_for_each(queue);
                outcome.and(driver.check((driver.pop_context)(&mut null_mut())))
            }
        })
    }
}
