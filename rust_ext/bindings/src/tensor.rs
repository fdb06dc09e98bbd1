//! Reads torch tensors through DLPack's C exchange API, which makes no Python objects.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::slice;

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyDict, PyType};
use pyo3::{ffi, intern};

use crate::library::Library;
use crate::state::State;

const COMPLEX_CODE: u8 = 5;
pub const CPU: i32 = 1;
const CUDA: i32 = 2;

/// DLPack's `DLTensor`. It borrows from the tensor, and is good until Python code runs.
#[repr(C)]
pub struct View {
    data: *mut u8,
    pub device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Describe = unsafe extern "C" fn(*mut ffi::PyObject, *mut View) -> c_int;
type CurrentStream = unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int;
/// A getter of PyTorch's stable C ABI. It takes the address of an `at::Tensor`.
type Getter = unsafe extern "C" fn(*const usize, *mut i64) -> c_int;

/// DLPack's `DLPackExchangeAPI`.
#[repr(C)]
struct Exchange {
    version: [u32; 2],
    earlier_fields: [*const c_void; 4],
    describe: Option<Describe>,
    current_stream: CurrentStream,
}

pub struct Torch {
    tensor: Py<PyType>,
    parameter: Py<PyAny>,
    describe: Describe,
    current_stream: CurrentStream,
    storage_bytes: Getter,
    storage_offset: Getter,
    function_mode: Py<PyAny>,
    dispatch_modes: Py<PyAny>,
    forward_ad: Py<PyDict>,
    pub state: State,
}

/// The `at::Tensor` in a tensor object, which comes straight after Python's header.
pub fn handle(tensor: &Bound<PyAny>) -> *const usize {
    tensor.as_ptr().wrapping_add(1).cast()
}

impl Torch {
    pub fn get(py: Python<'_>) -> PyResult<&Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || Self::find(&py.import("torch")?))
    }

    fn find(torch: &Bound<PyModule>) -> PyResult<Self> {
        let (py, core) = (torch.py(), torch.getattr("_C")?);
        let tensor = torch.getattr("Tensor")?.cast_into::<PyType>()?;
        let capsule = tensor.getattr("__dlpack_c_exchange_api__")?.cast_into::<PyCapsule>()?;
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api"))?;
        // SAFETY: DLPack keeps the table alive for the process, with this layout in version 1.
        let table = unsafe { table.cast::<Exchange>().as_ref() };
        let describe = table.describe.filter(|_| table.version[0] == 1);

        let probe = tensor.call0()?;
        // SAFETY: a tensor object has several words after its header.
        if unsafe { *handle(&probe) } != probe.getattr("_cdata")?.extract::<usize>()? {
            return Err(PyImportError::new_err("this torch is too new; upgrade stridebench"));
        }
        let library = Library::loaded(c"libtorch_cpu.so")?;
        // SAFETY: the fields have the types that PyTorch's shim.h gives these functions.
        let (storage_bytes, storage_offset) = unsafe {
            (
                library.function(c"aoti_torch_get_storage_size")?,
                library.function(c"aoti_torch_get_storage_offset")?,
            )
        };
        Ok(Self {
            describe: describe.ok_or_else(|| PyImportError::new_err("torch lacks DLPack 1"))?,
            current_stream: table.current_stream,
            storage_bytes,
            storage_offset,
            function_mode: core.getattr("_is_torch_function_mode_enabled")?.unbind(),
            dispatch_modes: core.getattr("_len_torch_dispatch_stack")?.unbind(),
            forward_ad: py.import("torch.autograd.forward_ad")?.dict().unbind(),
            state: State::find(py)?,
            parameter: py.import("torch.nn")?.getattr("Parameter")?.unbind(),
            tensor: tensor.unbind(),
        })
    }

    /// Whether the object's very type is `Tensor` or `Parameter`.
    pub fn is_plain(&self, object: &Bound<PyAny>) -> bool {
        [self.tensor.as_ptr(), self.parameter.as_ptr()].contains(&object.get_type_ptr().cast())
    }

    pub fn is_tensor(&self, object: &Bound<PyAny>) -> bool {
        // SAFETY: both are live objects.
        unsafe { ffi::PyObject_TypeCheck(object.as_ptr(), self.tensor.as_ptr().cast()) != 0 }
    }

    pub fn view(&self, tensor: &Bound<PyAny>) -> PyResult<View> {
        // SAFETY: zeros are a `View`. Torch checks the object's type, and fills it in or raises.
        unsafe {
            let mut view: View = std::mem::zeroed();
            match (self.describe)(tensor.as_ptr(), &mut view) {
                0 => Ok(view),
                _ => Err(PyErr::fetch(tensor.py())),
            }
        }
    }

    /// Whether the storage of a dense tensor has `bytes`. A fake one lies at address 0.
    pub fn holds(&self, tensor: &Bound<PyAny>, bytes: Range<usize>, element_size: usize) -> bool {
        let (mut held, mut offset) = (0, 0);
        // SAFETY: `find` has checked where a tensor object keeps its `at::Tensor`.
        let status = unsafe {
            (self.storage_bytes)(handle(tensor), &mut held)
                | (self.storage_offset)(handle(tensor), &mut offset)
        };
        let before = (offset as usize).saturating_mul(element_size);
        status == 0 && before < bytes.start && before.saturating_add(bytes.len()) <= held as usize
    }

    /// Whether any mode, or forward differentiation, is on. Dispatch keys do not tell them apart.
    pub fn is_watching(&self, py: Python) -> PyResult<bool> {
        let level = self.forward_ad.bind(py).get_item(intern!(py, "_current_level"))?;
        Ok(level.map_or(Ok(0), |level| level.extract::<i64>())? >= 0
            || self.dispatch_modes.bind(py).call0()?.is_truthy()?
            || self.function_mode.bind(py).call0()?.is_truthy()?)
    }

    /// The address of the current stream of a CUDA device.
    pub fn stream(&self, py: Python, device: i32) -> PyResult<usize> {
        let mut stream = std::ptr::null_mut();
        // SAFETY: torch writes the handle or raises.
        match unsafe { (self.current_stream)(CUDA, device, &mut stream) } {
            0 => Ok(stream.expose_provenance()),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

impl View {
    pub fn address(&self) -> *mut u8 {
        self.data.wrapping_add(self.byte_offset as usize)
    }

    pub fn element_size(&self) -> usize {
        usize::from(self.bits) / 8
    }

    pub fn is_complex(&self) -> bool {
        self.code == COMPLEX_CODE
    }

    /// The dtype and the device, as one number.
    pub fn kind(&self) -> i64 {
        let dtype = i64::from(self.code) << 8 | i64::from(self.bits);
        dtype << 48 | i64::from(self.device_type) << 32 | i64::from(self.device_id as u32)
    }

    /// The shape and the strides.
    pub fn layout(&self) -> [&[i64]; 2] {
        [self.shape, self.strides].map(|values| match self.rank {
            0 => &[],
            // SAFETY: torch gives both arrays for any tensor that has axes.
            rank => unsafe { slice::from_raw_parts(values, rank as usize) },
        })
    }

    /// The bytes from the first element to the end of the last.
    pub fn span(&self) -> usize {
        let [shape, strides] = self.layout();
        let mut elements = 1_usize;
        for (&n, &stride) in shape.iter().zip(strides) {
            if n == 0 {
                return 0;
            }
            elements = elements.saturating_add((n as usize - 1).saturating_mul(stride as usize));
        }
        elements.saturating_mul(self.element_size())
    }
}
