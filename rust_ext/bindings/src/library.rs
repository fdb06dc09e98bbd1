//! C functions of libraries that the process has loaded already, so that we link to none of them.

use std::ffi::{CStr, c_void};

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;

pub struct Library(*mut c_void);

impl Library {
    pub fn loaded(name: &CStr) -> PyResult<Self> {
        // SAFETY: with `RTLD_NOLOAD` no code runs.
        found(name, unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
            .map(Self)
    }

    /// # Safety
    /// `F` is the type of a pointer to the function.
    pub unsafe fn function<F>(&self, name: &CStr) -> PyResult<F> {
        // SAFETY: the handle is never closed, and the caller vouches for the type.
        unsafe { Ok(std::mem::transmute_copy(&found(name, libc::dlsym(self.0, name.as_ptr()))?)) }
    }
}

fn found(name: &CStr, address: *mut c_void) -> PyResult<*mut c_void> {
    if address.is_null() {
        return Err(PyImportError::new_err(format!("this process has no {name:?}")));
    }
    Ok(address)
}
