//! Says in the engine's few terms what a pass may say in others.

use std::borrow::Cow;

use stridebench_kernels::{self as kernels, Access, Combine, DType};

use crate::{Op, Pass, held};

/// The pass with an expression, and with no `combine` unless it scatters.
pub fn spelt_out(pass: &Pass) -> Cow<'_, Pass> {
    let (mut pass, dtype) = (Cow::Borrowed(pass), pass.plain.target.dtype);
    if pass.expression.is_empty() {
        as_product(pass.to_mut());
    }
    if pass.plain.combine == Combine::Set || scatters(&pass) {
        return pass;
    }
    let own = pass.to_mut();
    let value = own.expression.len() - 1;
    own.plain.factors.push(own.plain.target.clone());
    let old = own.push(Op::Load(own.plain.factors.len() - 1), dtype, &[]);
    match joining(std::mem::replace(&mut own.plain.combine, Combine::Set)) {
        Some(op) => own.push(op, held(dtype), &[old, value]),
        None => {
            let wide = if dtype == DType::I32 { DType::I64 } else { held(dtype) };
            let one = own.push(Op::Constant([1, 0]), DType::I64, &[]);
            let count = own.push(Op::Maximum, DType::I64, &[value, one]);
            let operands = [old, count].map(|node| own.push(Op::Cast, wide, &[node]));
            own.push(Op::Div, wide, &operands)
        }
    };
    pass
}

/// The pass with no expression, if that only copies a factor.
pub fn as_copy(pass: &Pass) -> Option<Pass> {
    let (kernels::Pass { target, factors, .. }, mut node) = (&pass.plain, pass.expression.last()?);
    while node.op == Op::Cast && [target.dtype, held(target.dtype)].contains(&node.dtype) {
        node = &pass.expression[node.operands()[0]];
    }
    let is_whole = factors.len() == 1 && pass.limits.is_empty() && pass.reduced.is_empty();
    let is_copy = node.op == Op::Load(0) && node.dtype == target.dtype && target.dtype.size() > 1;
    (is_whole && is_copy && !scatters(pass)).then(|| pass.plain.clone().into())
}

/// The primitive that joins an update to its target's element.
pub fn joining(combine: Combine) -> Option<Op> {
    match combine {
        Combine::Add => Some(Op::Add),
        Combine::Mul => Some(Op::Mul),
        Combine::Max => Some(Op::Maximum),
        Combine::Min => Some(Op::Minimum),
        Combine::Set | Combine::Divide => None,
    }
}

fn as_product(pass: &mut Pass) {
    for k in 0..pass.plain.factors.len() {
        pass.push(Op::Load(k), pass.plain.factors[k].dtype, &[]);
    }
    if pass.plain.factors.len() == 2 {
        pass.push(Op::Mul, held(pass.plain.factors[0].dtype), &[0, 1]);
    }
}

fn scatters(pass: &Pass) -> bool {
    pass.may_meet() || !pass.plain.target.lookups.is_empty()
}

/// Whether it combines several updates in elements of 16 bits.
pub fn needs_widening(pass: &Pass) -> bool {
    pass.plain.combine != Combine::Set && pass.plain.target.dtype.size() == 2 && scatters(pass)
}

/// Passes that do the same on an `f32` copy of the first one's target, which is rounded once at the
/// end. Also gives the copy's slot and its length. It is placed as the target is, gaps and all.
pub fn widened(passes: &[Pass]) -> (usize, usize, Vec<Pass>) {
    let kernels::Pass { shape, target, .. } = &passes[0].plain;
    let slots = passes.iter().flat_map(|pass| {
        let indices = pass.lookups().map(|(_, lookup)| lookup.slot);
        pass.plain.accesses().chain(&pass.segments).map(|access| access.slot).chain(indices)
    });
    let slot = 1 + slots.max().expect("there is a target");
    let wide = |access: &Access| Access { slot, dtype: DType::F32, ..access.clone() };

    let own = shape.iter().copied().zip(target.strides.iter().copied()).filter(|axis| axis.1 != 0);
    let digits = target.lookups.iter().flat_map(|lookup| lookup.digits.iter().copied());
    let (extents, strides): (Vec<usize>, Vec<isize>) = own.chain(digits).unzip();
    let reach = extents.iter().zip(&strides).map(|(&n, &stride)| (n as isize - 1) * stride.max(0));
    let elements = (target.offset + reach.sum::<isize>() + 1) as usize;
    // With fewer updates than elements, only the elements that they name are copied.
    let sparse = passes.len() == 1 && shape.iter().product::<usize>() < extents.iter().product();
    let (shape, narrow) = match sparse {
        true => (shape.clone(), target.clone()),
        false => (extents, Access { strides, lookups: Vec::new(), ..target.clone() }),
    };
    let copy = |target: Access, from: Access| {
        let (shape, factors) = (shape.clone(), vec![from]);
        let mut pass = Pass::from(kernels::Pass { shape, target, factors, combine: Combine::Set });
        as_product(&mut pass);
        pass
    };

    let mut all = vec![copy(wide(&narrow), narrow.clone())];
    for mut pass in passes.iter().cloned() {
        if pass.plain.target.slot == target.slot {
            if pass.expression.is_empty() && pass.plain.combine != Combine::Divide {
                as_product(&mut pass);
            }
            pass.plain.target = wide(&pass.plain.target);
        }
        all.push(pass);
    }
    all.push(copy(narrow.clone(), wide(&narrow)));
    (slot, elements, all)
}
