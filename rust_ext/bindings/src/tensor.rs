//! Reads torch tensors through DLPack's C exchange API, which makes no Python objects.

use std::ffi::{c_int, c_void};
use std::slice;

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyTuple, PyType};
use pyo3::{ffi, intern};

const COMPLEX_CODE: u8 = 5;
pub const CPU: i32 = 1;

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

/// The start of DLPack's `DLPackExchangeAPI`.
#[repr(C)]
struct Exchange {
    version: [u32; 2],
    earlier_fields: [*const c_void; 4],
    describe: Option<Describe>,
}

pub struct Torch {
    tensor: Py<PyType>,
    describe: Describe,
    is_conj: Py<PyAny>,
    is_neg: Py<PyAny>,
    increment_version: Py<PyAny>,
}

impl Torch {
    pub fn get(py: Python<'_>) -> PyResult<&Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let torch = py.import("torch")?;
            let tensor = torch.getattr("Tensor")?.cast_into::<PyType>()?;
            let capsule = tensor.getattr("__dlpack_c_exchange_api__")?.cast_into::<PyCapsule>()?;
            let table = capsule.pointer_checked(Some(c"dlpack_exchange_api"))?;
            // SAFETY: DLPack keeps the table alive for the process, with this layout in version 1.
            let table = unsafe { table.cast::<Exchange>().as_ref() };
            let describe = table.describe.filter(|_| table.version[0] == 1);
            Ok(Self {
                describe: describe.ok_or_else(|| PyImportError::new_err("torch lacks DLPack 1"))?,
                is_conj: tensor.getattr("is_conj")?.unbind(),
                is_neg: tensor.getattr("is_neg")?.unbind(),
                increment_version: torch.getattr("_C")?.getattr("_increment_version")?.unbind(),
                tensor: tensor.unbind(),
            })
        })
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

    /// What DLPack drops: whether the tensor requires grad, and its negative and conjugate bits.
    pub fn flags(&self, tensor: &Bound<PyAny>) -> PyResult<i64> {
        let py = tensor.py();
        let asks = |method: &Py<PyAny>| method.bind(py).call1((tensor,))?.is_truthy();
        let grad = tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?;
        Ok(i64::from(grad)
            | i64::from(asks(&self.is_neg)?) << 1
            | i64::from(asks(&self.is_conj)?) << 2)
    }

    /// Tells autograd of a write, so that it refuses to differentiate through the old values.
    pub fn mark_written(&self, tensor: &Bound<PyAny>) -> PyResult<()> {
        let (py, tensors) = (tensor.py(), PyTuple::new(tensor.py(), [tensor])?);
        // SAFETY: a call on live objects. Unlike `call1` under abi3, it makes no tuple of its own.
        unsafe {
            let end = std::ptr::null_mut::<ffi::PyObject>();
            let result = ffi::PyObject_CallFunctionObjArgs(
                self.increment_version.as_ptr(),
                tensors.as_ptr(),
                end,
            );
            Bound::from_owned_ptr_or_err(py, result).map(drop)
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
        let last: i64 = shape.iter().zip(strides).map(|(n, s)| (n - 1) * s).sum();
        if shape.contains(&0) { 0 } else { (last as usize + 1) * self.element_size() }
    }
}
