//! Strided multiply and index kernels that run close to the memory's limit.
//!
//! A [`Pass`] describes the work, [`Plan::new`] decides how to do it without touching any data,
//! and [`Plan::run`] does it. Passes that only store go through the `tiled` engine; those that
//! look up indices or combine with their target go through the `indexed` one. Both end in the
//! same row kernel, and run on the application's threads (see [`threads`]).

pub mod axes;
mod element;
mod formula;
mod indexed;
mod machine;
pub mod pack;
mod pass;
mod rows;
mod scalar;
pub mod scratch;
pub mod simd;
pub mod square;
pub mod stream;
pub mod threads;
mod tiled;
pub mod writer;

pub use element::Element;
pub use indexed::index;
pub use machine::Machine;
pub use pass::{Access, Combine, DType, Flip, IndexError, Lookup, Origin, Pass, Slots};
pub use simd::Level;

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

    /// With `count`, the pass is the sum of a mean of 16-bit floats, and that is each element's
    /// first count. If `spares_target`, a bad index must leave an indexed target as it was.
    pub fn of(pass: &Pass, count: Option<Origin>, spares_target: bool, machine: &Machine) -> Self {
        assert!(!pass.shape.contains(&0), "an empty pass needs no plan");
        if pass.combine == Combine::Set && pass.accesses().all(|access| access.lookups.is_empty()) {
            Self(Engine::Tiled(tiled::Plan::new(pass, machine)))
        } else {
            Self(Engine::Indexed(indexed::Plan::new(pass, count, spares_target, machine)))
        }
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
