//! The `strided-kernel` crate behind the same kind of call as our own kernels.
//!
//! It gets what its documentation recommends: plans compiled once, a persistent team as its
//! executor, and unchecked views, since the caller has checked the layouts already. The crate
//! counts axes column-major, so every [`View`] here lists its fastest axis first.

use std::ptr;
use std::sync::Mutex;

use stridebench_kernels::{DType, Slots, pool, with_element};
use strided_kernel::{
    Exec, GatherIndex, GatherPlan, GatherSpec, Pool, RawStridedMut, RawStridedRef, Result,
    ScatterPlan, ScatterSpec, StridedView, StridedViewMut, mul_into,
};
use threadteam::Team;

pub use strided_kernel::StridedError;

/// The version that `Cargo.toml` pins.
pub const VERSION: &str = "0.10.0";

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
    /// Each view is valid in its slot, and the memory that `out` spans is apart from the others'.
    pub unsafe fn run(&self, slots: Slots) -> Result<()> {
        // SAFETY: the caller's promise.
        with_executor(|exec| unsafe {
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
        // SAFETY: as `run`.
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

    fn data<T>(&self, slots: Slots) -> *mut [T] {
        let last: usize =
            self.dims.iter().zip(&self.strides).map(|(n, &s)| (n - 1) * s as usize).sum();
        ptr::slice_from_raw_parts_mut(slots.0[self.slot].cast(), last + 1)
    }

    unsafe fn read<T>(&self, slots: Slots) -> RawStridedRef<'_, T> {
        // SAFETY: as `Operation::run`.
        unsafe { RawStridedRef::new_unchecked(&*self.data(slots), &self.dims, &self.strides, 0) }
    }

    unsafe fn write<T>(&self, slots: Slots) -> RawStridedMut<'_, T> {
        // SAFETY: as `Operation::run`.
        unsafe {
            RawStridedMut::new_unchecked(&mut *self.data(slots), &self.dims, &self.strides, 0)
        }
    }
}

fn with_executor<R>(body: impl FnOnce(Exec) -> R) -> R {
    static TEAM: Mutex<Option<Team>> = Mutex::new(None);
    let threads = pool::threads();
    if threads == 1 {
        return body(Exec::serial());
    }
    let mut team = TEAM.lock().expect("an earlier call panicked");
    team.take_if(|team| team.pool().width().get() != threads);
    let team = team.get_or_insert_with(|| {
        // As with our own pool, the worker's CPU set places the threads.
        let pool = Pool::builder()
            .threads(threads)
            .pin_participants(false)
            .acquire_timeout(pool::START_TIMEOUT)
            .build();
        pool.expect("threads can be started").into_team(threads).expect("a new pool is idle")
    });
    body(team.exec(threads))
}
