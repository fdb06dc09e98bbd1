//! The `strided-kernel` crate behind the same kind of call as our own kernels.

#[path = "../../../configs/peers/strided_adapter.rs"]
mod adapter;
mod erased;

use std::ops::Range;
use std::slice;

use adapter::{Axes, Gather, Product, Scatter};
use stridebench_kernels::{DType, Slots, with_element};
use strided_kernel::{GatherIndex, Result};

pub use erased::{Erased, ErasedView};
pub use strided_kernel::StridedError;

/// The version that `Cargo.toml` pins.
pub const VERSION: &str = "0.10.0";

/// A non-empty view with no negative stride.
pub struct View {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
}

/// Its slots are the op's operands in order, with the result last.
pub struct Operation {
    plan: Plan,
    /// Each slot's dtype, and its elements from the first to the last.
    slots: Vec<(DType, usize)>,
}

enum Plan {
    Product(Product),
    Gather(Gather),
    Scatter(Scatter),
}

impl Operation {
    pub fn mul(views: [View; 3]) -> Result<Self> {
        Self::new(views, |axes| Ok(Plan::Product(Product(axes))))
    }

    pub fn gather(dim: usize, views: [View; 3]) -> Result<Self> {
        Self::new(views, |axes| Gather::new(dim, axes).map(Plan::Gather))
    }

    pub fn scatter(dim: usize, views: [View; 4]) -> Result<Self> {
        Self::new(views, |axes| Scatter::new(dim, axes).map(Plan::Scatter))
    }

    fn new<const N: usize>(
        views: [View; N],
        plan: impl FnOnce([Axes; N]) -> Result<Plan>,
    ) -> Result<Self> {
        let axes = views.each_ref().map(|view| Axes::new(&view.shape, &view.strides));
        let slots = views.iter().zip(&axes).map(|(view, axes)| (view.dtype, axes.span)).collect();
        Ok(Self { plan: plan(axes)?, slots })
    }

    /// # Safety
    /// Each view is valid in its slot.
    pub unsafe fn run(&self, slots: Slots, threads: usize) -> Result<()> {
        let out = self.slots.len() - 1;
        // The crate takes whole slices, and `out`'s must be exclusive even where the views interleave.
        let written = self.bytes(slots, out);
        let meets = |&slot: &usize| {
            let read = self.bytes(slots, slot);
            read.start < written.end && written.start < read.end
        };
        if !(0..out).any(|slot| meets(&slot)) {
            // SAFETY: the caller's promise, and the spans are apart.
            return unsafe { self.run_apart(slots, threads) };
        }
        let (mut addresses, mut copies) = (slots.0.to_vec(), Vec::new());
        for slot in (0..out).filter(meets) {
            let span = self.bytes(slots, slot);
            let bytes = span.end.addr() - span.start.addr();
            copies.push(vec![0u128; bytes.div_ceil(size_of::<u128>())]);
            let copy = copies.last_mut().expect("it was just added").as_mut_ptr().cast::<u8>();
            // SAFETY: the view is valid, and the copy has room for it.
            unsafe { copy.copy_from_nonoverlapping(span.start, bytes) };
            addresses[slot] = copy;
        }
        // SAFETY: every input that met `out` is now a copy.
        unsafe { self.run_apart(Slots(&addresses), threads) }
    }

    /// # Safety
    /// As `run`, and the memory that the result spans is apart from the others'.
    unsafe fn run_apart(&self, slots: Slots, threads: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match (&self.plan, self.slots[1].0) {
                (Plan::Product(plan), dtype) => with_element!(dtype, T => {
                    let inputs = [self.data::<T>(slots, 0), self.data(slots, 1)];
                    plan.run(inputs, self.result(slots), threads)
                }),
                (_, DType::I32) => self.run_indexed::<i32>(slots, threads),
                _ => self.run_indexed::<i64>(slots, threads),
            }
        }
    }

    unsafe fn run_indexed<I: GatherIndex>(&self, slots: Slots, threads: usize) -> Result<()> {
        // SAFETY: as `run_apart`.
        unsafe {
            with_element!(self.slots[0].0, T => {
                let (input, index) = (self.data::<T>(slots, 0), self.data::<I>(slots, 1));
                match &self.plan {
                    Plan::Gather(plan) => plan.run(input, index, self.result(slots), threads),
                    Plan::Scatter(plan) => {
                        plan.run([input, self.data(slots, 2)], index, self.result(slots), threads)
                    }
                    Plan::Product(_) => unreachable!("a product has no index"),
                }
            })
        }
    }

    fn bytes(&self, slots: Slots, slot: usize) -> Range<*mut u8> {
        let (dtype, span) = self.slots[slot];
        slots.0[slot]..slots.0[slot].wrapping_add(span * dtype.size())
    }

    unsafe fn data<'a, T>(&self, slots: Slots, slot: usize) -> &'a [T] {
        // SAFETY: as `run_apart`.
        unsafe { slice::from_raw_parts(slots.0[slot].cast(), self.slots[slot].1) }
    }

    unsafe fn result<'a, T>(&self, slots: Slots) -> &'a mut [T] {
        let out = self.slots.len() - 1;
        // SAFETY: as `run_apart`.
        unsafe { slice::from_raw_parts_mut(slots.0[out].cast(), self.slots[out].1) }
    }
}
