//! Places buffers in scratch memory, so that a tile's values share as little of it as they can.

use smallvec::SmallVec;
use stridebench_kernels::axes::LINE;

use super::Code;
use crate::step::{Detail, SCRATCH, Step, View};

#[derive(Clone, Copy)]
pub struct Buffer {
    bytes: usize,
    /// Whether it is still needed after its tile.
    lasts: bool,
}

impl Buffer {
    /// The first of all, which stands for no argument.
    pub const NONE: Self = Self { bytes: 0, lasts: true };

    pub fn new(bytes: usize, lasts: bool) -> Self {
        Self { bytes: bytes.next_multiple_of(LINE), lasts }
    }
}

fn number(view: &View) -> usize {
    if view.entry == SCRATCH { view.offset as usize } else { 0 }
}

/// Replaces the buffers' numbers in `code` by their offsets.
pub fn allocate(code: &mut Code, buffers: &[Buffer]) {
    let mut end = 0;
    let mut fresh = |bytes| {
        end += bytes;
        end - bytes
    };
    let mut offsets: Vec<_> =
        buffers.iter().map(|b| if b.lasts { fresh(b.bytes) } else { 0 }).collect();
    let (mut last_use, mut free) = (vec![0; buffers.len()], Vec::new());
    for steps in code.stages.iter_mut().map(|stage| &mut stage.sweep) {
        for (at, step) in steps.iter_mut().enumerate() {
            step.views().for_each(|(view, _)| last_use[number(view)] = at);
        }
        for (at, step) in steps.iter_mut().enumerate() {
            let (out, in_place) = (step.out, matches!(step.detail, Detail::Lanes(_)));
            // What a step reads for the last time is free only after it, unless it works in place.
            let mut done = SmallVec::<[usize; 8]>::new();
            for (view, writes) in step.views().filter(|(view, _)| !buffers[number(view)].lasts) {
                let own = number(view);
                if writes {
                    let fits = |&other: &usize| buffers[other].bytes == buffers[own].bytes;
                    offsets[own] = match free.iter().rposition(fits) {
                        Some(position) => offsets[free.remove(position)],
                        None => fresh(buffers[own].bytes),
                    };
                } else if last_use[own] == at {
                    last_use[own] = usize::MAX;
                    let is_twin = in_place && (view.pitch, view.step) == (out.pitch, out.step);
                    if is_twin { free.push(own) } else { done.push(own) }
                }
            }
            free.extend(done);
        }
    }
    let stages = code
        .stages
        .iter_mut()
        .flat_map(|s| [&mut s.open, &mut s.sweep, &mut s.close, &mut s.merge]);
    for (view, _) in stages.chain([&mut code.once]).flatten().flat_map(Step::views) {
        if view.entry == SCRATCH {
            view.offset = offsets[number(view)] as isize;
        }
    }
    code.scratch_bytes = end;
}
