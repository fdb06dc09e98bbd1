//! Cuts a pass at the edges of its windows, so that each cell computes only its own branch.

use std::ops::Range;

use crate::{Node, Op, Pass, Window};

/// Each cell costs a plan. The windows that are left over are followed tile by tile.
const MOST_CELLS: usize = 64;
/// Cells across a fastest axis that is this short would each walk nearly all of the same pages.
const SHORT_AXIS: usize = 512;

/// Calls `each` with passes that together do the work of this one.
pub fn split(pass: &Pass, each: &mut dyn FnMut(&Pass)) {
    let mut cuts = MOST_CELLS - 1;
    match pass.all_windows().next() {
        Some(_) => descend(&settled(pass.clone()), &mut cuts, each),
        None => each(pass),
    }
}

fn descend(pass: &Pass, cuts: &mut usize, each: &mut dyn FnMut(&Pass)) {
    let (shape, strides) = (&pass.plain.shape, &pass.plain.target.strides);
    let fastest = (0..shape.len()).filter(|&k| strides[k] != 0).min_by_key(|&k| strides[k]);
    let may_cut = |&&Window { axis, .. }: &&Window| {
        let in_rows = pass.reduced.contains(&axis) || (pass.segments.is_some() && axis < 2);
        !in_rows && (Some(axis) != fastest || shape[axis] > SHORT_AXIS)
    };
    let Some(Window { axis, range }) = pass.all_windows().find(may_cut).filter(|_| *cuts > 0)
    else {
        return each(pass);
    };
    *cuts -= 1;
    let edge = if range.start > 0 { range.start } else { range.end };
    for part in [0..edge, edge..shape[*axis]] {
        descend(&settled(narrowed(pass.clone(), *axis, part)), cuts, each);
    }
}

/// The pass over a part of one axis. Its windows may then be empty.
pub fn narrowed(mut pass: Pass, axis: usize, part: Range<usize>) -> Pass {
    pass.plain.shape[axis] = part.len();
    for access in [&mut pass.plain.target].into_iter().chain(&mut pass.plain.factors) {
        access.offset += part.start as isize * access.strides[axis];
        for lookup in &mut access.lookups {
            lookup.offset += part.start as isize * lookup.strides[axis];
        }
    }
    let limits = pass.limits.iter_mut().map(|limit| &mut limit.1);
    for window in pass.windows.iter_mut().chain(limits).filter(|window| window.axis == axis) {
        let moved = |edge: usize| edge.clamp(part.start, part.end) - part.start;
        window.range = moved(window.range.start)..moved(window.range.end);
    }
    pass
}

/// The pass with no window that is empty or whole, and nothing that its value then does not need.
fn settled(mut pass: Pass) -> Pass {
    let shape = pass.plain.shape.clone();
    let is_whole = |window: &Window| window.range.len() == shape[window.axis];
    let constant = |truth: bool, dtype| Node::new(Op::Constant([truth.into(), 0]), dtype, &[]);
    for at in 0..pass.expression.len() {
        let node = pass.expression[at];
        pass.expression[at] = match node.op {
            Op::Inside(k) if is_whole(&pass.windows[k]) => constant(true, node.dtype),
            Op::Inside(k) if pass.windows[k].range.is_empty() => constant(false, node.dtype),
            Op::Load(k) if pass.limits_of(k + 1).any(|window| window.range.is_empty()) => {
                constant(false, node.dtype)
            }
            Op::Where => match pass.expression[node.operands()[0]].op {
                Op::Constant([truth, _]) => {
                    let chosen = node.operands()[if truth == 0 { 2 } else { 1 }];
                    Node::new(Op::Cast, node.dtype, &[chosen])
                }
                _ => node,
            },
            _ => node,
        };
    }

    let mut needed = vec![false; pass.expression.len()];
    *needed.last_mut().expect("it has an expression") = true;
    let (mut factors, mut windows) = (Vec::new(), Vec::new());
    for (at, node) in pass.expression.iter_mut().enumerate().rev() {
        match &mut node.op {
            _ if !needed[at] => *node = constant(false, node.dtype),
            Op::Load(k) => *k = entered(&mut factors, *k),
            Op::Inside(k) => *k = entered(&mut windows, *k),
            _ => node.operands().iter().for_each(|&operand| needed[operand] = true),
        }
    }
    pass.limits.retain_mut(|(factor, window)| {
        let kept = factors.iter().position(|k| k == factor);
        *factor = kept.unwrap_or(0);
        kept.is_some() && !is_whole(window)
    });
    pass.plain.factors = factors.iter().map(|&k| pass.plain.factors[k].clone()).collect();
    pass.windows = windows.iter().map(|&k| pass.windows[k].clone()).collect();
    pass
}

fn entered(list: &mut Vec<usize>, item: usize) -> usize {
    list.iter().position(|&other| other == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
