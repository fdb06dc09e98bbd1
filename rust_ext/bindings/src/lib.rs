//! `runners._native`: see `runners/_native.pyi` for what Python sees.

mod arguments;
mod cuda;
mod dispatcher;
mod executor;
mod kernel;
mod library;
mod native;
mod pass;
mod peer;
mod recipe;
mod state;
mod stream;
mod tape;
mod tensor;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;
    use stridebench_kernels::Machine;

    #[pymodule_export]
    use crate::{
        cuda::Launches,
        dispatcher::Dispatcher,
        executor::{get_num_threads, set_num_threads},
        kernel::{Kernel, Template, compile},
        native::Loop,
        peer::{peer_erased, peer_gather, peer_mul, peer_scatter},
        stream::Stream,
        tape::Replay,
    };

    #[pymodule_export]
    const PROFILE: &str = if cfg!(debug_assertions) { "debug" } else { "release" };
    #[pymodule_export]
    const STREAM_VARIANTS: usize = stridebench_kernels::stream::VARIANTS;
    #[pymodule_export]
    const STRIDED_KERNEL_VERSION: &str = stridebench_peer::VERSION;

    #[pyfunction]
    fn simd_level() -> &'static str {
        Machine::host().level.name()
    }

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        crate::executor::install(module.py())
    }
}
