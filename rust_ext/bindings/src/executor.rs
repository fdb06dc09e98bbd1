//! Runs the kernels on PyTorch's own threads, through its stable C interface.
//!
//! Those are OpenMP's. Each calling thread has its own team, and a call from inside a team runs
//! on the calling thread, so no call ever waits for another.
//!
//! A child of `fork` would wait forever for the forking thread's team, which GNU OpenMP believes
//! it still has. So that team is dismissed just before each fork, and both processes start a new
//! one when they next need it. Where that cannot be done, each call starts threads of its own.

use std::any::Any;
use std::ffi::{CStr, CString, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use pyo3::exceptions::{PyImportError, PyValueError};
use pyo3::prelude::*;
use stridebench_kernels::threads::{self, Executor, Spawn};

/// `omp_pause_soft`: threads may end, and settings are kept.
const PAUSE_SOFT: c_int = 1;
/// Linux's `PF_FORKNOEXEC`.
const FORKED_WITHOUT_EXEC: u32 = 0x40;

type Callback = unsafe extern "C" fn(i64, i64, *mut c_void);

struct TorchThreads {
    parallel_for: unsafe extern "C" fn(i64, i64, i64, Callback, *mut c_void) -> i32,
    count: unsafe extern "C" fn(*mut u32) -> i32,
    /// Sets the size of the calling thread's team alone. Missing if PyTorch has no OpenMP.
    resize_team: Option<unsafe extern "C" fn(c_int)>,
    /// Ends the calling thread's team, and returns 0 if it could. Missing before OpenMP 5.
    dismiss_team: Option<unsafe extern "C" fn(c_int) -> c_int>,
}

static TORCH: OnceLock<TorchThreads> = OnceLock::new();
/// The count that `set_num_threads` chose, or 0 to follow PyTorch's.
static CHOSEN: AtomicUsize = AtomicUsize::new(0);
/// Whether this process may have inherited a team without its threads.
static ORPHANED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static DISMISSED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Finds PyTorch's threads, and gives them to the kernels.
pub fn install(py: Python) -> PyResult<()> {
    let path: std::path::PathBuf = py.import("torch._C")?.getattr("__file__")?.extract()?;
    let path = CString::new(path.into_os_string().into_encoded_bytes())?;
    let found = TorchThreads::find(&path).ok_or_else(|| {
        PyImportError::new_err("this PyTorch has no torch_parallel_for; install 2.11 or later")
    })?;
    if TORCH.set(found).is_ok() {
        ORPHANED.store(was_forked(), Relaxed);
        // SAFETY: the handlers stay loaded, since Python never unloads an extension.
        unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
        threads::set_executor(torch());
    }
    Ok(())
}

#[pyfunction]
pub fn set_num_threads(n: Option<i128>) -> PyResult<()> {
    if let Some(n) = n.filter(|n| !(1..=u16::MAX.into()).contains(n)) {
        return Err(PyValueError::new_err(format!(
            "cannot run on {n} threads; give 1 to {}, or None to follow PyTorch's count",
            u16::MAX
        )));
    }
    CHOSEN.store(n.unwrap_or(0) as usize, Relaxed);
    Ok(())
}

#[pyfunction]
pub fn get_num_threads() -> usize {
    torch().threads()
}

fn torch() -> &'static TorchThreads {
    TORCH.get().expect("the module installs it on import")
}

impl TorchThreads {
    /// `path` is that of a loaded library that depends on PyTorch's.
    fn find(path: &CStr) -> Option<Self> {
        /// Looks where the dynamic linker does, so as to find a preloaded OpenMP first.
        unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
            // SAFETY: the caller names a function of type `F`.
            unsafe {
                let found = [libc::RTLD_DEFAULT, library].map(|at| libc::dlsym(at, name.as_ptr()));
                found.iter().find(|at| !at.is_null()).map(|at| std::mem::transmute_copy(at))
            }
        }
        // SAFETY: nothing new is loaded, and the types are those of PyTorch's and OpenMP's headers.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            Some(Self {
                parallel_for: function(library, c"torch_parallel_for")?,
                count: function(library, c"torch_get_num_threads")?,
                resize_team: function(library, c"omp_set_num_threads"),
                dismiss_team: function(library, c"omp_pause_resource_all"),
            })
        }
    }

    fn own_count(&self) -> usize {
        let mut count = 1;
        // SAFETY: it only writes `count`.
        unsafe { (self.count)(&mut count) };
        count.max(1) as usize
    }
}

impl Executor for TorchThreads {
    fn threads(&self) -> usize {
        match CHOSEN.load(Relaxed) {
            0 => self.own_count(),
            chosen => chosen,
        }
    }

    fn run(&self, width: usize, body: &(dyn Fn(usize) + Sync)) {
        let own = self.own_count();
        let resize = self.resize_team.filter(|_| width > own);
        if ORPHANED.load(Relaxed) || (width > own && resize.is_none()) {
            return Spawn(width).run(width, body);
        }
        let call = Call { body, panic: Mutex::new(None) };
        // SAFETY: `call` outlives the loop, and its threads only share it.
        let status = unsafe {
            // A team that shrinks ends its spare threads, so it gets the same size for any width.
            resize.inspect(|resize| resize(self.threads().max(width) as c_int));
            let context = (&raw const call).cast_mut().cast();
            let status = (self.parallel_for)(0, width as i64, 1, Call::part, context);
            resize.inspect(|resize| resize(own as c_int));
            status
        };
        if let Ok(Some(panic)) = call.panic.into_inner() {
            resume_unwind(panic);
        }
        assert_eq!(status, 0, "torch_parallel_for failed");
    }
}

struct Call<'a> {
    body: &'a (dyn Fn(usize) + Sync),
    /// A panic cannot unwind through PyTorch, so it waits here for the caller.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Call<'_> {
    unsafe extern "C" fn part(begin: i64, end: i64, context: *mut c_void) {
        // SAFETY: `run` passes a `Call`.
        let call = unsafe { &*context.cast::<Call>() };
        let work = AssertUnwindSafe(|| (begin as usize..end as usize).for_each(call.body));
        if let Err(panic) = catch_unwind(work)
            && let Ok(mut kept) = call.panic.lock()
        {
            *kept = Some(panic);
        }
    }
}

extern "C" fn before_fork() {
    // Dismissing an orphaned team would wait for it too.
    let dismiss = torch().dismiss_team.filter(|_| !ORPHANED.load(Relaxed));
    // SAFETY: it refuses if this thread is working in its team.
    DISMISSED.set(dismiss.is_some_and(|dismiss| unsafe { dismiss(PAUSE_SOFT) } == 0));
}

extern "C" fn in_child() {
    ORPHANED.store(!DISMISSED.get(), Relaxed);
}

/// Whether this process is the child of a fork, which came too early for our handlers.
fn was_forked() -> bool {
    let flags = || -> Option<u32> {
        let status = std::fs::read_to_string("/proc/self/stat").ok()?;
        status.rsplit_once(')')?.1.split_whitespace().nth(6)?.parse().ok()
    };
    flags().is_some_and(|flags| flags & FORKED_WITHOUT_EXEC != 0)
}
