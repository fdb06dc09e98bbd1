//! Between `stridebench.h` and safe functions. Only the generated wrapper calls this.

use std::ffi::{CStr, c_char, c_void};
use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::slice;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once};

use crate::sealed::Sealed;
use crate::view::start;
use crate::{Layout, THREADS, View, ViewMut, unsupported};

const OK: i32 = 0;
const UNSUPPORTED: i32 = 1;
const ERROR: i32 = 2;

/// `DLTensor`.
#[repr(C)]
pub struct Tensor {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const usize,
    strides: *const isize,
    byte_offset: u64,
}

/// `SbCall`.
#[repr(C)]
pub struct Call {
    threads: i64,
    plan: *mut c_void,
    free_plan: Option<unsafe extern "C" fn(*mut c_void)>,
    message: [u8; 1024],
}

pub(crate) struct Unsupported(pub String);

/// The tensors of each parameter: one, perhaps none if it is optional, or any number for `indices`.
pub struct Operands<'a>(&'a [&'a [Tensor]]);

pub type Kernel = Box<dyn FnMut(&Operands) -> Result<(), String>>;

/// What a kernel may return.
pub trait Outcome {
    fn into_result(self) -> Result<(), String>;
}

impl Outcome for () {
    fn into_result(self) -> Result<(), String> {
        Ok(())
    }
}

impl<E: Display> Outcome for Result<(), E> {
    fn into_result(self) -> Result<(), String> {
        self.map_err(|error| error.to_string())
    }
}

pub fn kernel<R: Outcome>(mut call: impl FnMut(&Operands) -> R + 'static) -> Kernel {
    Box::new(move |operands| call(operands).into_result())
}

/// # Safety
/// `text` ends in a NUL.
pub unsafe fn text(text: *const c_char) -> &'static str {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned().leak()
}

/// # Safety
/// `first` points to `count` axes.
pub unsafe fn axes(first: *const usize, count: usize) -> &'static [usize] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(first, count) }.to_vec().leak()
}

/// Keeps the kernel that `choose` makes for these layouts.
///
/// # Safety
/// The arguments are as `stridebench.h` describes them.
pub unsafe fn plan(
    call: &mut Call,
    operands: &[&[Tensor]],
    choose: impl FnOnce(&Operands) -> Kernel,
) -> i32 {
    unsafe extern "C" fn free(plan: *mut c_void) {
        // SAFETY: it was boxed below. A panic while dropping it has no cell left to fail.
        let _ = panic::catch_unwind(|| drop(unsafe { Box::from_raw(plan.cast::<Kernel>()) }));
    }
    static HOOK: Once = Once::new();
    HOOK.call_once(|| panic::set_hook(Box::new(remember)));
    // One that an earlier case's kernel caught itself.
    PANIC.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).take();
    THREADS.store(call.threads as usize, Relaxed);
    let mut chosen = None;
    let status = guarded(call, || {
        chosen = Some(Box::new(choose(&Operands(operands))));
        Ok(())
    });
    if let Some(kernel) = chosen {
        call.plan = Box::into_raw(kernel).cast();
        call.free_plan = Some(free);
    }
    status
}

/// Runs the kernel that `plan` kept. It writes the operand at `target`.
///
/// # Safety
/// As `plan`, which has succeeded for the same `call` and layouts.
#[inline]
pub unsafe fn run(call: &mut Call, operands: &[&[Tensor]], target: usize) -> i32 {
    // SAFETY: the caller's promise.
    let kernel = unsafe { &mut *call.plan.cast::<Kernel>() };
    guarded(call, || {
        let written = operands[target][0].bytes();
        for (_, tensors) in operands.iter().enumerate().filter(|(at, _)| *at != target) {
            let mut spans = tensors.iter().map(Tensor::bytes);
            if spans.any(|read| read.start.max(written.start) < read.end.min(written.end)) {
                unsupported("its output shares memory with an input, which safe Rust rules out");
            }
        }
        kernel(&Operands(operands))
    })
}

static PANIC: Mutex<Option<String>> = Mutex::new(None);

/// Keeps the first panic, on whichever thread: a pool passes it on without its place.
fn remember(panic: &panic::PanicHookInfo) {
    let payload = panic.payload();
    let message = payload.downcast_ref::<&str>().copied();
    let message = message.or(payload.downcast_ref::<String>().map(String::as_str));
    let place = panic.location().map_or(String::new(), |at| {
        // A crate's file is named from the crate on, and a lone one by itself: runs get published.
        let parts: Vec<_> = at.file().split('/').collect();
        let first = parts.iter().rposition(|part| *part == "src").map(|src| src.saturating_sub(1));
        format!(" at {}:{}", parts[first.unwrap_or(parts.len() - 1)..].join("/"), at.line())
    });
    let text = format!("panicked{place}: {}", message.unwrap_or("with no message"));
    eprintln!("{text}"); // quoted if the panic aborts the worker
    PANIC.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).get_or_insert(text);
}

#[inline]
fn guarded(call: &mut Call, body: impl FnOnce() -> Result<(), String>) -> i32 {
    let (status, message) = match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return OK,
        Ok(Err(message)) => (ERROR, message),
        Err(payload) => match payload.downcast::<Unsupported>() {
            Ok(reason) => (UNSUPPORTED, reason.0),
            Err(_) => {
                let first = PANIC.lock().ok().and_then(|mut first| first.take());
                (ERROR, first.unwrap_or("panicked".into()))
            }
        },
    };
    let length = message.len().min(call.message.len() - 1);
    call.message[..length].copy_from_slice(&message.as_bytes()[..length]);
    call.message[length] = 0;
    status
}

impl Tensor {
    #[inline]
    fn axes(&self) -> (&[usize], &[isize]) {
        let rank = self.rank as usize;
        // SAFETY: only the harness makes a `Tensor`, and it gives both arrays.
        unsafe {
            (slice::from_raw_parts(self.shape, rank), slice::from_raw_parts(self.strides, rank))
        }
    }

    /// The elements from the lowest to the highest.
    #[inline]
    fn span(&self) -> usize {
        let (shape, strides) = self.axes();
        let mut span = 1;
        for (&extent, &stride) in shape.iter().zip(strides) {
            if extent == 0 {
                return 0;
            }
            span += (extent - 1) * stride.unsigned_abs();
        }
        span
    }

    #[inline]
    fn lowest(&self) -> *mut u8 {
        let (shape, strides) = self.axes();
        self.data.wrapping_sub(start(shape, strides) * usize::from(self.bits / 8))
    }

    #[inline]
    fn bytes(&self) -> Range<usize> {
        let lowest = self.lowest().addr();
        lowest..lowest + self.span() * usize::from(self.bits / 8)
    }

    #[inline]
    fn storage<T>(&self) -> *mut [T] {
        let span = self.span();
        let first = if span == 0 { std::ptr::dangling_mut() } else { self.lowest().cast() };
        std::ptr::slice_from_raw_parts_mut(first, span)
    }

    /// # Safety
    /// It holds `T`s, and nothing writes them meanwhile.
    #[inline]
    unsafe fn view<T>(&self) -> View<'_, T> {
        let (shape, strides) = self.axes();
        // SAFETY: the caller's promise.
        View { storage: unsafe { &*self.storage() }, shape, strides }
    }

    fn layout<T>(&self) -> Layout<T> {
        let (shape, strides) = self.axes();
        Layout { shape: shape.to_vec(), strides: strides.to_vec(), element: PhantomData }
    }
}

impl Operands<'_> {
    pub fn holds<T: Sealed>(&self, at: usize) -> bool {
        self.0[at].iter().all(|it| (it.code, usize::from(it.bits)) == (T::CODE, 8 * size_of::<T>()))
    }

    pub fn layout<T>(&self, at: usize) -> Layout<T> {
        self.0[at][0].layout()
    }

    pub fn optional_layout<T>(&self, at: usize) -> Option<Layout<T>> {
        self.0[at].first().map(Tensor::layout)
    }

    pub fn layouts<T>(&self, at: usize) -> Vec<Layout<T>> {
        self.0[at].iter().map(Tensor::layout).collect()
    }

    /// # Safety
    /// The operand `holds` a `T`, and is not the target.
    #[inline]
    pub unsafe fn view<T>(&self, at: usize) -> View<'_, T> {
        // SAFETY: the caller's promise, and `run` has kept the target apart.
        unsafe { self.0[at][0].view() }
    }

    /// # Safety
    /// As `view`.
    #[inline]
    pub unsafe fn optional_view<T>(&self, at: usize) -> Option<View<'_, T>> {
        // SAFETY: as in `view`.
        self.0[at].first().map(|tensor| unsafe { tensor.view() })
    }

    /// # Safety
    /// As `view`.
    pub unsafe fn views<T>(&self, at: usize) -> Vec<View<'_, T>> {
        // SAFETY: as in `view`.
        self.0[at].iter().map(|tensor| unsafe { tensor.view() }).collect()
    }

    /// # Safety
    /// The operand `holds` a `T` and is the target, and this is its only view.
    #[inline]
    pub unsafe fn view_mut<T>(&self, at: usize) -> ViewMut<'_, T> {
        let (shape, strides) = self.0[at][0].axes();
        // SAFETY: the caller's promise, and `run` has kept the others apart.
        ViewMut { storage: unsafe { &mut *self.0[at][0].storage() }, shape, strides }
    }
}
