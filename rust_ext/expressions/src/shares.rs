//! Shares a scatter among threads when any two of its tiles may meet in the target.
//!
//! Each thread then takes its own columns of every row, so updates keep their order.

use stridebench_kernels::axes::LINE;
use stridebench_kernels::index::first_error;
use stridebench_kernels::{Machine, Slots, threads};

use crate::walk::Plan;
use crate::{Error, Pass, cells};

/// Each share costs a plan, and reads all the indices.
const MOST_SHARES: usize = 16;

pub struct Shared {
    whole: Plan,
    /// The same work in 2, 4, 8... parts.
    shares: Vec<Vec<Plan>>,
}

impl Shared {
    pub fn new(pass: &Pass, machine: &Machine) -> Self {
        let (whole, mut shares) = (Plan::new(pass, machine), Vec::new());
        let (shape, target) = (&pass.plain.shape, &pass.plain.target);
        let is_stuck = whole.jobs() == 1 && !threads::is_serial(whole.traffic());
        // Along two axes, the order of updates would depend on the tiles.
        let meeting = (0..shape.len()).filter(|&k| shape[k] > 1 && target.strides[k] == 0).count();
        if is_stuck
            && meeting == 1
            && pass.reduced.is_empty()
            && pass.all_windows().next().is_none()
        {
            let axis = (0..shape.len()).max_by_key(|&k| target.strides[k]).expect("points meet");
            // A share has a line of each row at least.
            let lines =
                shape[axis] * target.strides[axis].unsigned_abs() * target.dtype.size() / LINE;
            for count in (1..)
                .map(|bits| 1 << bits)
                .take_while(|&n| n <= lines.min(shape[axis]).min(MOST_SHARES))
            {
                let edge = |k: usize| shape[axis] * k / count;
                let part = |k| {
                    Plan::new(&cells::narrowed(pass.clone(), axis, edge(k)..edge(k + 1)), machine)
                };
                shares.push((0..count).map(part).collect());
            }
        }
        Self { whole, shares }
    }

    /// # Safety
    /// As [`crate::Program::run`].
    pub unsafe fn run(&self, slots: Slots) -> Result<(), Error> {
        let fits = |plans: &&Vec<Plan>| plans.len() <= threads::width(self.whole.traffic());
        let Some(plans) = self.shares.iter().rfind(fits) else {
            // SAFETY: the caller's promise.
            return unsafe { self.whole.run(slots) };
        };
        // SAFETY: as above, and the parts share no element of the target.
        let part = |k: usize| unsafe { plans[k].run_alone(slots) };
        Ok(first_error(|report| threads::for_each(plans.len(), &|k| report(part(k))))?)
    }
}
