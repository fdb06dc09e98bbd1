use ndarray::{Axis, Zip};
use stridebench::{Element, View, ViewMut};

pub fn mul<T: Element>(lhs: View<T>, rhs: View<T>, out: ViewMut<T>) {
    Zip::from(out.ndarray())
        .and_broadcast(lhs.ndarray())
        .and_broadcast(rhs.ndarray())
        .for_each(|out, &a, &b| *out = a * b);
}

pub fn index_select<T: Element>(input: View<T>, dim: usize, index: View<i64>, out: ViewMut<T>) {
    let (input, mut out) = (input.ndarray(), out.ndarray());
    for (mut row, &at) in out.axis_iter_mut(Axis(dim)).zip(index.ndarray()) {
        row.assign(&input.index_axis(Axis(dim), at as usize));
    }
}
