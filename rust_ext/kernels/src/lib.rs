//! Strided multiply and index kernels that run close to the memory's limit.
//!
//! A [`Pass`] describes the work, [`Plan::new`] decides how to do it without touching any data,
//! and [`Plan::run`] does it. Passes that only store go through the `tiled` engine; those that
//! look up indices or combine with their target go through the `indexed` one. Both end in the
//! same row kernel, and run on the application's threads (see [`threads`]).

mod axes;
mod element;
mod formula;
mod indexed;
mod machine;
mod pack;
mod pass;
mod rows;
mod scalar;
mod scratch;
mod simd;
mod square;
pub mod stream;
pub mod threads;
mod tiled;
mod writer;

pub use machine::Machine;
pub use pass::{Access, Combine, DType, Flip, IndexError, Lookup, Pass, Slots};
pub use simd::Level;

use pass::Origin;

/// How to run one pass. It depends on layouts alone, so it serves any tensors that have them.
pub struct Plan(Engine);

enum Engine {
    Tiled(tiled::Plan),
    Indexed(indexed::Plan),
}

impl Plan {
    /// # Panics
    /// If the pass is empty, or has a number of factors that its `combine` does not take.
    pub fn new(pass: &Pass, machine: &Machine) -> Self {
        Self::of(pass, None, true, machine)
    }

    fn of(pass: &Pass, count: Option<Origin>, spares_target: bool, machine: &Machine) -> Self {
        assert!(!pass.shape.contains(&0), "an empty pass needs no plan");
        if pass.combine == Combine::Set && pass.accesses().all(|access| access.lookups.is_empty()) {
            Self(Engine::Tiled(tiled::Plan::new(pass, machine)))
        } else {
            Self(Engine::Indexed(indexed::Plan::new(pass, count, spares_target, machine)))
        }
    }

    /// The plans for passes that run in order. A mean of 16-bit floats (see [`Combine::Divide`])
    /// becomes one plan, so that its sums are not rounded first. That keeps counts of its own.
    /// A target that an earlier pass wrote is not spared if an index is out of range.
    pub fn all(passes: &[Pass], machine: &Machine) -> Vec<Self> {
        let (mut plans, mut done) = (Vec::with_capacity(passes.len()), 0);
        while let (earlier, rest @ [pass, ..]) = passes.split_at(done) {
            let count = pass::narrow_mean(rest);
            let untouched = earlier.iter().all(|other| other.target.slot != pass.target.slot);
            plans.push(Self::of(pass, count, untouched, machine));
            done += if count.is_some() { 4 } else { 1 };
        }
        plans
    }

    /// Runs the pass. A target that has lookups is untouched if any index is out of range.
    ///
    /// # Safety
    /// Every element that the pass can reach from `slots` must be valid and aligned for its type.
    /// Two points may reach the same target element only if they differ in nothing but axes
    /// where the target's stride is 0, and a factor may share memory with the target only by
    /// being the same view.
    pub unsafe fn run(&self, slots: Slots) -> Result<(), IndexError> {
        // SAFETY: the engines ask for what the caller promises.
        unsafe {
            match &self.0 {
                Engine::Tiled(plan) => plan.run(slots),
                Engine::Indexed(plan) => plan.run(slots)?,
            }
        }
        Ok(())
    }
}
