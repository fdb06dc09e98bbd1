//! The `strided-kernel` crate, built with this machine's instructions as its authors time it.

mod strided_adapter;

use stridebench::{Element, Layout, View, ViewMut, threads, unsupported};
use strided_adapter::{Axes, Gather, Product, Scatter};
use strided_kernel::Result;

fn axes<T>(layout: &Layout<T>) -> Axes {
    if layout.shape.contains(&0) || layout.shape.is_empty() {
        unsupported("only operands with axes and elements are wired");
    }
    if layout.offset() > 0 {
        unsupported("only forward strides are wired");
    }
    Axes::new(&layout.shape, &layout.strides)
}

fn planned<P>(plan: Result<P>) -> P {
    plan.unwrap_or_else(|error| unsupported(format!("strided-kernel: {error}")))
}

pub fn plan_mul<T: Element>(
    lhs: Layout<T>,
    rhs: Layout<T>,
    out: Layout<T>,
) -> impl FnMut(View<T>, View<T>, ViewMut<T>) -> Result<()> {
    let written = axes(&out);
    let [lhs, rhs] = [lhs, rhs].map(|own| {
        if own.offset() > 0 {
            unsupported("only forward strides are wired");
        }
        let mut strides = vec![0; out.shape.len() - own.shape.len()];
        strides
            .extend(own.shape.iter().zip(&own.strides).map(|(&n, &s)| if n == 1 { 0 } else { s }));
        Axes::new(&out.shape, &strides)
    });
    let plan = Product([lhs, rhs, written]);
    move |lhs, rhs, mut out| plan.run([lhs.storage(), rhs.storage()], out.storage(), threads())
}

pub fn plan_index_select<T: Element>(
    input: Layout<T>,
    dim: usize,
    index: Layout<i64>,
    out: Layout<T>,
) -> impl FnMut(View<T>, View<i64>, ViewMut<T>) -> Result<()> {
    let plan = planned(Gather::new(dim, [axes(&input), axes(&index), axes(&out)]));
    move |input, index, mut out| {
        plan.run(input.storage(), index.storage(), out.storage(), threads())
    }
}

pub fn plan_embedding<T: Element>(
    input: Layout<T>,
    index: Layout<i64>,
    out: Layout<T>,
) -> impl FnMut(View<T>, View<i64>, ViewMut<T>) -> Result<()> {
    plan_index_select(input, 0, index, out)
}

pub fn plan_index_add<T: Element>(
    input: Layout<T>,
    dim: usize,
    index: Layout<i64>,
    source: Layout<T>,
    out: Layout<T>,
) -> impl FnMut(View<T>, View<i64>, View<T>, ViewMut<T>) -> Result<()> {
    let plan = planned(Scatter::new(dim, [axes(&input), axes(&index), axes(&source), axes(&out)]));
    move |input, index, source, mut out| {
        plan.run([input.storage(), source.storage()], index.storage(), out.storage(), threads())
    }
}
