//! Places buffers in scratch memory, so that a tile's values share as little of it as they can.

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
    for steps in code.stages.iter().map(|stage| &stage.sweep) {
        for (at, step) in steps.iter().enumerate() {
            step.args.iter().for_each(|view| last_use[number(view)] = at);
        }
        for (at, step) in steps.iter().enumerate() {
            let (out, before) = (number(&step.out), free.len());
            let mut overwritten = None;
            for view in &step.args {
                let own = number(view);
                if !buffers[own].lasts && last_use[own] == at {
                    let is_twin = (view.pitch, view.step) == (step.out.pitch, step.out.step);
                    if is_twin
                        && matches!(step.detail, Detail::Lanes)
                        && buffers[own].bytes == buffers[out].bytes
                    {
                        overwritten = Some(free.len());
                    }
                    free.push(own);
                    last_use[own] = usize::MAX;
                }
            }
            if !buffers[out].lasts {
                let fits = |&other: &usize| buffers[other].bytes == buffers[out].bytes;
                offsets[out] = match overwritten.or(free[..before].iter().rposition(fits)) {
                    Some(position) => offsets[free.remove(position)],
                    None => fresh(buffers[out].bytes),
                };
            }
        }
    }
    let stages = code
        .stages
        .iter_mut()
        .flat_map(|s| [&mut s.open, &mut s.sweep, &mut s.close, &mut s.merge]);
    for Step { out, args, .. } in stages.chain([&mut code.once]).flatten() {
        for view in args.iter_mut().chain([out]).filter(|view| view.entry == SCRATCH) {
            view.offset = offsets[number(view)] as isize;
        }
    }
    code.scratch_bytes = end;
}
