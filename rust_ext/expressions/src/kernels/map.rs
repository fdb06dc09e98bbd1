//! The kernels that work lane by lane, and those that make small values.

use std::marker::PhantomData;

use stridebench_kernels::simd::Isa;

use super::lanes::{LANES, Lane, Pack, keep_loop, lanes, load, load_first, store, store_first};
use crate::step::{COUNT, Detail, Frame, Kernel, Step};

/// A primitive of up to three operands. It has either method; the processor must have `S`.
pub trait Primitive {
    const ARITY: usize;
    /// The type of the first two operands, and of the third.
    type In: Lane;
    type Third: Lane;
    type Out: Lane;

    #[inline(always)]
    fn one<S: Isa>(x: Self::In, y: Self::In, z: Self::Third) -> Self::Out {
        Self::pack::<S>([x; LANES], [y; LANES], [z; LANES])[0]
    }

    #[inline(always)]
    fn pack<S: Isa>(x: Pack<Self::In>, y: Pack<Self::In>, z: Pack<Self::Third>) -> Pack<Self::Out> {
        lanes!(k => Self::one::<S>(x[k], y[k], z[k]))
    }
}

/// Applies a primitive of one operand.
#[inline(always)]
pub fn unary<S: Isa, P: Primitive<Third = ()>>(x: Pack<P::In>) -> Pack<P::Out> {
    P::pack::<S>(x, x, [(); LANES])
}

/// Defines `$name<$in>` as a [`Primitive`], from its value for one lane or, after `pack`, for all.
macro_rules! primitive {
    ($name:ident, $($in:ty => $out:ty),+; |$x:ident| $value:expr) => {
        $($crate::kernels::map::primitive!(@ $name, $in, $out, 1,
            fn one<S: Isa>($x: $in, _: $in, (): ()) -> $out { $value });)+
    };
    ($name:ident, $($in:ty => $out:ty),+; |$x:ident, $y:ident| $value:expr) => {
        $($crate::kernels::map::primitive!(@ $name, $in, $out, 2,
            fn one<S: Isa>($x: $in, $y: $in, (): ()) -> $out { $value });)+
    };
    ($name:ident, $($in:ty => $out:ty),+; pack<$S:ident> |$x:ident| $value:expr) => {
        $($crate::kernels::map::primitive!(@ $name, $in, $out, 1,
            fn pack<$S: Isa>($x: Pack<$in>, _: Pack<$in>, _: Pack<()>) -> Pack<$out> { $value });)+
    };
    (@ $name:ident, $in:ty, $out:ty, $arity:literal, $method:item) => {
        impl $crate::kernels::map::Primitive for $name<$in> {
            const ARITY: usize = $arity;
            type In = $in;
            type Third = ();
            type Out = $out;

            #[inline(always)]
            $method
        }
    };
}
pub(crate) use primitive;

/// Declares the types that [`primitive`] defines.
macro_rules! declare {
    ($($name:ident)*) => {$(pub struct $name<T>(std::marker::PhantomData<T>);)*};
}
pub(crate) use declare;

pub struct Map<P>(PhantomData<P>);

impl<P: Primitive> Kernel for Map<P> {
    #[inline(always)]
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame) {
        let ((rows, columns), out, [a, b, c]) = (frame.extents(step.span), step.out, step.args);
        // SAFETY: each view has these rows and columns, and any bits are a lane.
        unsafe {
            let mut starts =
                [frame.address(&out), frame.address(&a), frame.address(&b), frame.address(&c)];
            let unused = std::mem::zeroed();
            for _ in 0..rows {
                let [mut to, mut x, mut y, mut z] = starts;
                for _ in 0..columns / LANES {
                    keep_loop();
                    let first = load(x);
                    let second = if P::ARITY > 1 { load(y) } else { first };
                    let third = if P::ARITY > 2 { load(z) } else { unused };
                    store(to, P::pack::<S>(first, second, third));
                    (to, x) = (to.add(size_of::<Pack<P::Out>>()), x.offset(a.step));
                    (y, z) = (y.offset(b.step), z.offset(c.step));
                }
                let rest = columns % LANES;
                if rest > 0 {
                    let first = load_first::<S, _>(x, rest);
                    let second = if P::ARITY > 1 { load_first::<S, _>(y, rest) } else { first };
                    let third = if P::ARITY > 2 { load_first::<S, _>(z, rest) } else { unused };
                    store_first::<S, _>(to, P::pack::<S>(first, second, third), rest);
                }
                for (start, pitch) in starts.iter_mut().zip([out.pitch, a.pitch, b.pitch, c.pitch])
                {
                    *start = start.wrapping_offset(pitch);
                }
            }
        }
    }
}

/// Writes a pack of copies of each element, a pitch apart. Each may overwrite the end of the last.
pub struct Spread<T>(PhantomData<T>);

impl<T: Lane> Kernel for Spread<T> {
    #[inline(always)]
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame) {
        // SAFETY: the value has these elements, and a buffer has room for one pack more.
        unsafe {
            let (mut to, from) =
                (frame.address(&step.out), frame.address(&step.args[0]).cast::<T>());
            let pitch = step.out.pitch;
            for row in 0..frame.extents(step.span).1 {
                keep_loop();
                store(to, [from.add(row).read_unaligned(); LANES]);
                to = to.wrapping_offset(pitch);
            }
        }
    }
}

/// A constant, the points of a row, or whether points are in a window.
pub struct Leaf;

impl Kernel for Leaf {
    #[inline(always)]
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame) {
        // SAFETY: the buffer has room for the value, and for a pack at least.
        unsafe {
            let (to, tile) = (frame.address(&step.out), &frame.tile);
            match &step.detail {
                Detail::Constant(bits) => *to.cast() = *bits,
                Detail::Window(limit) => {
                    let mut part = [0..tile.rows.max(1), 0..tile.columns.max(1)];
                    limit.clip(tile, &mut part);
                    let inside = &part[usize::from(limit.steps[0] == 0)];
                    for k in 0..frame.extents(step.span).1 {
                        *to.cast::<i32>().add(k) = inside.contains(&k).into();
                    }
                }
                _ => *to.cast::<i64>() = tile.at(COUNT) as i64,
            }
        }
    }
}
