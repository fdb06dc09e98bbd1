//! Calls a function of `stridebench.h` over and over, with no Python in between.

use std::mem::transmute;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Every parameter of those functions is a pointer or a 64-bit integer.
#[pyclass(frozen, module = "runners._native")]
pub struct Loop {
    function: usize,
    words: Vec<usize>,
}

#[pymethods]
impl Loop {
    /// Like ctypes, this trusts the caller that the function takes these arguments.
    #[new]
    fn new(function: usize, words: Vec<usize>) -> PyResult<Self> {
        match (function, words.len()) {
            (1.., 3..=8) => Ok(Self { function, words }),
            _ => Err(PyValueError::new_err("expected a function of 3 to 8 arguments")),
        }
    }

    /// Stops at the first status that is not 0, and returns it.
    fn __call__(&self, calls: usize) -> i32 {
        macro_rules! repeated {
            ($([$($word:ident),*])*) => {
                match self.words[..] {
                    $([$($word),*] => {
                        type Function = unsafe extern "C" fn($($word: usize),*) -> i32;
                        // SAFETY: the promise made to `new`.
                        let function = unsafe { transmute::<usize, Function>(self.function) };
                        // SAFETY: likewise.
                        (0..calls).map(|_| unsafe { function($($word),*) }).find(|&s| s != 0)
                    })*
                    _ => unreachable!("`new` refuses other counts"),
                }
            };
        }
        let status = repeated!(
            [a, b, c] [a, b, c, d] [a, b, c, d, e] [a, b, c, d, e, f] [a, b, c, d, e, f, g]
            [a, b, c, d, e, f, g, h]
        );
        status.unwrap_or(0)
    }
}
