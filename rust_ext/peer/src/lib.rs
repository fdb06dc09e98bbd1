//! The `strided-kernel` crate behind the same kind of call as our own kernels.
//!
//! It gets what its documentation recommends: plans compiled once, a persistent team as its
//! executor, and unchecked views, since the caller has checked the layouts already. The crate
//! counts axes column-major, so every [`View`] here lists its fastest axis first.

use std::ops::Range;
use std::ptr;
use std::sync::Mutex;
use std::time::Duration;

use stridebench_kernels::{DType, Slots, with_element};
use strided_kernel::{
    Exec, GatherIndex, GatherPlan, GatherSpec, Pool, RawStridedMut, RawStridedRef, Result,
    ScatterPlan, ScatterSpec, StridedView, StridedViewMut, mul_into,
};
use threadteam::Team;

pub use strided_kernel::StridedError;

/// The version that `Cargo.toml` pins.
pub const VERSION: &str = "0.10.0";

/// How long new threads may take to arrive. The default is too short for a busy machine.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// A non-empty view with no negative stride.
#[derive(Clone)]
pub struct View {
    pub slot: usize,
    pub dtype: DType,
    pub dims: Vec<usize>,
    pub strides: Vec<isize>,
}

pub enum Operation {
    Mul { out: View, lhs: View, rhs: View },
    Gather { plan: Box<GatherPlan>, out: View, input: View, index: View },
    Scatter { plan: Box<ScatterPlan>, out: View, input: View, index: View, source: View },
}

impl Operation {
    /// Slices of `input` along `axis`, one for each index.
    pub fn gather(out: View, input: View, axis: usize, index: View) -> Result<Self> {
        let mut slice_sizes = input.dims.clone();
        slice_sizes[axis] = 1;
        let spec = GatherSpec {
            offset_dims: window(&out, axis, &index),
            collapsed_slice_dims: vec![axis],
            start_index_map: vec![axis],
            index_vector_dim: index.dims.len(),
            slice_sizes,
        };
        let [(a, b), (c, d), (e, f)] = [&input, &index, &out].map(View::parts);
        let plan = Box::new(GatherPlan::compile(a, b, c, d, e, f, spec)?);
        Ok(Self::Gather { plan, out, input, index })
    }

    /// A copy of `input`, with slices of `source` added along `axis`.
    pub fn scatter(out: View, input: View, axis: usize, index: View, source: View) -> Result<Self> {
        let spec = ScatterSpec {
            update_window_dims: window(&source, axis, &index),
            inserted_window_dims: vec![axis],
            scatter_dims_to_operand_dims: vec![axis],
            index_vector_dim: index.dims.len(),
        };
        let [(a, b), (c, d), (e, f), (g, h)] = [&input, &index, &source, &out].map(View::parts);
        let plan = Box::new(ScatterPlan::compile(a, b, c, d, e, f, g, h, spec)?);
        Ok(Self::Scatter { plan, out, input, index, source })
    }

    /// # Safety
    /// Each view is valid in its slot.
    pub unsafe fn run(&self, slots: Slots, threads: usize) -> Result<()> {
        let (out, inputs) = match self {
            Self::Mul { out, lhs, rhs } => (out, &[lhs, rhs][..]),
            Self::Gather { out, input, index, .. } => (out, &[input, index][..]),
            Self::Scatter { out, input, index, source, .. } => (out, &[input, index, source][..]),
        };
        // The crate takes whole slices, and `out`'s must be exclusive even where the views interleave.
        let written = out.span(slots);
        let meets = |view: &&View| {
            let read = view.span(slots);
            read.start < written.end && written.start < read.end
        };
        if !inputs.iter().any(meets) {
            // SAFETY: the caller's promise, and the spans are apart.
            return unsafe { self.run_apart(slots, threads) };
        }
        let (mut addresses, mut copies) = (slots.0.to_vec(), Vec::new());
        for view in inputs.iter().copied().filter(meets) {
            let span = view.span(slots);
            let bytes = span.end.addr() - span.start.addr();
            copies.push(vec![0u128; bytes.div_ceil(size_of::<u128>())]);
            let copy = copies.last_mut().expect("it was just added").as_mut_ptr().cast::<u8>();
            // SAFETY: the view is valid, and the copy has room for it.
            unsafe { copy.copy_from_nonoverlapping(span.start, bytes) };
            addresses[view.slot] = copy;
        }
        // SAFETY: every input that met `out` is now a copy.
        unsafe { self.run_apart(Slots(&addresses), threads) }
    }

    /// # Safety
    /// As `run`, and the memory that `out` spans is apart from the others'.
    unsafe fn run_apart(&self, slots: Slots, threads: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        with_executor(threads, |exec| unsafe {
            match self {
                Self::Mul { out, lhs, rhs } => with_element!(out.dtype, T => {
                    let [a, b] = [lhs, rhs].map(|v| StridedView::<T>::new_unchecked(&*v.data(slots), &v.dims, &v.strides, 0));
                    let mut product = StridedViewMut::<T>::new_unchecked(&mut *out.data(slots), &out.dims, &out.strides, 0);
                    mul_into(&mut product, &a, &b, exec)
                }),
                Self::Gather { index, .. } | Self::Scatter { index, .. } => match index.dtype {
                    DType::I32 => self.run_indexed::<i32>(slots, exec),
                    _ => self.run_indexed::<i64>(slots, exec),
                },
            }
        })
    }

    unsafe fn run_indexed<I: GatherIndex>(&self, slots: Slots, exec: Exec) -> Result<()> {
        // SAFETY: as `run_apart`.
        unsafe {
            match self {
                Self::Gather { plan, out, input, index } => with_element!(out.dtype, T => {
                    plan.execute::<T, I>(&mut out.write(slots), &input.read(slots), &index.read(slots), exec)
                }),
                Self::Scatter { plan, out, input, index, source } => {
                    with_element!(out.dtype, T => {
                        let (input, index) = (input.read(slots), index.read(slots));
                        plan.execute::<T, I>(&mut out.write(slots), &input, &index, &source.read(slots), exec)
                    })
                }
                Self::Mul { .. } => unreachable!("a product has no index"),
            }
        }
    }
}

/// The axes of `slices` that are not those of the index, which start at `axis`.
fn window(slices: &View, axis: usize, index: &View) -> Vec<usize> {
    (0..axis).chain(axis + index.dims.len()..slices.dims.len()).collect()
}

impl View {
    fn parts(&self) -> (&[usize], &[isize]) {
        (&self.dims, &self.strides)
    }

    /// The elements from the first to the last.
    fn len(&self) -> usize {
        1 + self.dims.iter().zip(&self.strides).map(|(n, &s)| (n - 1) * s as usize).sum::<usize>()
    }

    fn span(&self, slots: Slots) -> Range<*mut u8> {
        slots.0[self.slot]..slots.0[self.slot].wrapping_add(self.len() * self.dtype.size())
    }

    fn data<T>(&self, slots: Slots) -> *mut [T] {
        ptr::slice_from_raw_parts_mut(slots.0[self.slot].cast(), self.len())
    }

    unsafe fn read<T>(&self, slots: Slots) -> RawStridedRef<'_, T> {
        // SAFETY: as `Operation::run_apart`.
        unsafe { RawStridedRef::new_unchecked(&*self.data(slots), &self.dims, &self.strides, 0) }
    }

    unsafe fn write<T>(&self, slots: Slots) -> RawStridedMut<'_, T> {
        // SAFETY: as `Operation::run_apart`.
        unsafe {
            RawStridedMut::new_unchecked(&mut *self.data(slots), &self.dims, &self.strides, 0)
        }
    }
}

fn with_executor<R>(threads: usize, body: impl FnOnce(Exec) -> R) -> R {
    static TEAM: Mutex<Option<Team>> = Mutex::new(None);
    if threads == 1 {
        return body(Exec::serial());
    }
    let mut team = TEAM.lock().expect("an earlier call panicked");
    team.take_if(|team| team.pool().width().get() != threads);
    let team = team.get_or_insert_with(|| {
        // The worker's CPU set places the threads.
        let pool = Pool::builder()
            .threads(threads)
            .pin_participants(false)
            .acquire_timeout(START_TIMEOUT)
            .build();
        pool.expect("threads can be started").into_team(threads).expect("a new pool is idle")
    });
    body(team.exec(threads))
}
