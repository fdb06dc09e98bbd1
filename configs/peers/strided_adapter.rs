//! The `strided-kernel` crate on slices. The built-in backend and the `peers` suite share this file.
//!
//! It gets what its documentation recommends: plans compiled once, a persistent team as its
//! executor, and unchecked views. The crate counts axes column-major, so they are reversed here.

use std::ops::{Add, Mul};
use std::sync::Mutex;
use std::time::Duration;

use strided_kernel::{
    Exec, GatherIndex, GatherPlan, GatherSpec, Pool, RawStridedMut, RawStridedRef, Result,
    ScatterPlan, ScatterSpec, StridedView, StridedViewMut, mul_into,
};
use threadteam::Team;

/// How long new threads may take to arrive. The default is too short for a busy machine.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// A non-empty layout with no negative stride, fastest axis first.
#[derive(Clone)]
pub struct Axes {
    dims: Vec<usize>,
    strides: Vec<isize>,
    /// The elements from the first to the last.
    pub span: usize,
}

impl Axes {
    /// From row-major order.
    pub fn new(shape: &[usize], strides: &[isize]) -> Self {
        let last: usize = shape.iter().zip(strides).map(|(n, &s)| (n - 1) * s as usize).sum();
        let (dims, strides) = (shape.iter().rev().copied(), strides.iter().rev().copied());
        Self { dims: dims.collect(), strides: strides.collect(), span: last + 1 }
    }

    fn parts(&self) -> (&[usize], &[isize]) {
        (&self.dims, &self.strides)
    }

    fn read<'a, T>(&'a self, data: &'a [T]) -> RawStridedRef<'a, T> {
        // SAFETY: the slice holds every element.
        unsafe { RawStridedRef::new_unchecked(&data[..self.span], &self.dims, &self.strides, 0) }
    }

    fn write<'a, T>(&'a self, data: &'a mut [T]) -> RawStridedMut<'a, T> {
        let data = &mut data[..self.span];
        // SAFETY: the slice holds every element.
        unsafe { RawStridedMut::new_unchecked(data, &self.dims, &self.strides, 0) }
    }

    /// The axes of these slices that are not those of the index, which start at `axis`.
    fn window(&self, axis: usize, index: &Self) -> Vec<usize> {
        (0..axis).chain(axis + index.dims.len()..self.dims.len()).collect()
    }
}

/// A product of operands that are broadcast to the result's shape. Layouts come with `out` last.
pub struct Product(pub [Axes; 3]);

impl Product {
    pub fn run<T>(&self, inputs: [&[T]; 2], out: &mut [T], threads: usize) -> Result<()>
    where
        T: Copy + Mul<Output = T> + Send + Sync + 'static,
    {
        let [a, b] = [0, 1].map(|k| {
            let Axes { dims, strides, span } = &self.0[k];
            // SAFETY: the slice holds every element.
            unsafe { StridedView::<T>::new_unchecked(&inputs[k][..*span], dims, strides, 0) }
        });
        let Axes { dims, strides, span } = &self.0[2];
        // SAFETY: likewise.
        let mut out = unsafe { StridedViewMut::new_unchecked(&mut out[..*span], dims, strides, 0) };
        with_executor(threads, |exec| mul_into(&mut out, &a, &b, exec))
    }
}

/// Slices of the input along `dim`, one for each index.
pub struct Gather(Box<GatherPlan>, [Axes; 3]);

impl Gather {
    pub fn new(dim: usize, layouts: [Axes; 3]) -> Result<Self> {
        let [input, index, out] = &layouts;
        let axis = input.dims.len() - 1 - dim;
        let mut slice_sizes = input.dims.clone();
        slice_sizes[axis] = 1;
        let spec = GatherSpec {
            offset_dims: out.window(axis, index),
            collapsed_slice_dims: vec![axis],
            start_index_map: vec![axis],
            index_vector_dim: index.dims.len(),
            slice_sizes,
        };
        let [(a, b), (c, d), (e, f)] = layouts.each_ref().map(Axes::parts);
        Ok(Self(Box::new(GatherPlan::compile(a, b, c, d, e, f, spec)?), layouts))
    }

    pub fn run<T, I>(&self, input: &[T], index: &[I], out: &mut [T], threads: usize) -> Result<()>
    where
        T: Copy + Send + Sync,
        I: GatherIndex,
    {
        let (input, index) = (self.1[0].read(input), self.1[1].read(index));
        with_executor(threads, |exec| {
            self.0.execute(&mut self.1[2].write(out), &input, &index, exec)
        })
    }
}

/// A copy of the input, with slices of the source added along `dim`.
pub struct Scatter(Box<ScatterPlan>, [Axes; 4]);

impl Scatter {
    pub fn new(dim: usize, layouts: [Axes; 4]) -> Result<Self> {
        let [input, index, source, _] = &layouts;
        let axis = input.dims.len() - 1 - dim;
        let spec = ScatterSpec {
            update_window_dims: source.window(axis, index),
            inserted_window_dims: vec![axis],
            scatter_dims_to_operand_dims: vec![axis],
            index_vector_dim: index.dims.len(),
        };
        let [(a, b), (c, d), (e, f), (g, h)] = layouts.each_ref().map(Axes::parts);
        Ok(Self(Box::new(ScatterPlan::compile(a, b, c, d, e, f, g, h, spec)?), layouts))
    }

    pub fn run<T, I>(
        &self,
        [input, source]: [&[T]; 2],
        index: &[I],
        out: &mut [T],
        threads: usize,
    ) -> Result<()>
    where
        T: Copy + Add<Output = T> + Send + Sync + 'static,
        I: GatherIndex,
    {
        let (input, index) = (self.1[0].read(input), self.1[1].read(index));
        let (source, mut out) = (self.1[2].read(source), self.1[3].write(out));
        with_executor(threads, |exec| self.0.execute(&mut out, &input, &index, &source, exec))
    }
}

pub fn with_executor<R>(threads: usize, body: impl FnOnce(Exec) -> R) -> R {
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
