//! The kernels between a tile's buffers and the tensors.

use std::marker::PhantomData;

use stridebench_kernels::axes::LINE;
use stridebench_kernels::simd::{Isa, prefetch};

use super::lanes::{
    LANES, Lane, Pack, fetch, keep_loop, lanes, load, load_first, store, store_first,
};
use super::map::{Primitive, unary};
use crate::operand::{Lines, Operand};
use crate::step::{Detail, Frame, Kernel, Step, View};

#[inline(always)]
fn operand(step: &Step) -> &Operand {
    let Detail::Memory(operand) = &step.detail else { unreachable!("the step has an operand") };
    operand
}

/// Where a value has the first point of a part.
#[inline(always)]
unsafe fn corner(view: &View, frame: &Frame, part: &Lines) -> *mut u8 {
    let offset = part.lines.start as isize * view.pitch + along(view, part.points.start);
    // SAFETY: the kernel's promise.
    unsafe { frame.address(view) }.wrapping_offset(offset)
}

/// The bytes that a value takes for this many columns.
#[inline(always)]
fn along(view: &View, columns: usize) -> isize {
    columns as isize * (view.step >> LANES.ilog2())
}

/// The address of a line, and of the one to prefetch.
#[inline(always)]
unsafe fn line(frame: &Frame, line: usize) -> (*mut u8, *const u8) {
    // SAFETY: the caller has located that many.
    unsafe { (*frame.tables[0].add(line) as *mut u8, *frame.tables[1].add(line) as *const u8) }
}

/// Converts contiguous lines into a buffer.
pub struct Read<P, const BACKWARDS: bool>(PhantomData<P>);

impl<P: Primitive<Third = ()>, const BACKWARDS: bool> Kernel for Read<P, BACKWARDS> {
    #[inline(always)]
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame) {
        let size = size_of::<P::In>() as isize * if BACKWARDS { -1 } else { 1 };
        let lowest = if BACKWARDS { size * (LANES as isize - 1) } else { 0 };
        // SAFETY: the lines are those of the operand, and the buffer has room for them.
        unsafe {
            let part = operand(step).locate(frame, true);
            let (mut start, count, pitch) = (
                corner(&step.out, frame, &part),
                part.points.len(),
                step.out.pitch * operand(step).run as isize,
            );
            for number in 0..part.lines.len() {
                let ((mut from, mut coming), mut to) = (line(frame, number), start);
                prefetch(coming.wrapping_offset(size * (count as isize - 1)));
                for _ in 0..count / LANES {
                    keep_loop();
                    fetch::<P::In>(coming.wrapping_offset(lowest));
                    let pack = unary::<S, P>(load(from.offset(lowest)));
                    store(to, if BACKWARDS { lanes!(k => pack[LANES - 1 - k]) } else { pack });
                    from = from.wrapping_offset(size * LANES as isize);
                    coming = coming.wrapping_offset(size * LANES as isize);
                    to = to.add(size_of::<Pack<P::Out>>());
                }
                let rest = count % LANES;
                if rest > 0 {
                    prefetch(coming);
                    let lowest = if BACKWARDS { size * (rest as isize - 1) } else { 0 };
                    let mut pack = unary::<S, P>(load_first::<S, _>(from.offset(lowest), rest));
                    if BACKWARDS {
                        pack[..rest].reverse();
                    }
                    store_first::<S, _>(to, pack, rest);
                }
                start = start.wrapping_offset(pitch);
            }
        }
    }
}

/// Widens lines of bytes that are up to four apart, such as a channel of pixels, into a buffer.
pub struct PickBytes;

impl Kernel for PickBytes {
    #[inline(always)]
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame) {
        let apart = operand(step).own.points.at(1) as usize;
        // SAFETY: the lines are those of the operand, and the buffer has room for them.
        unsafe {
            let part = operand(step).locate(frame, false);
            let (mut start, count) = (corner(&step.out, frame, &part), part.points.len());
            for number in 0..part.lines.len() {
                let ((from, coming), to) = (line(frame, number), start.cast::<i32>());
                for done in (0..count).step_by(LANES) {
                    keep_loop();
                    prefetch(coming.wrapping_add(done * apart));
                    let (to, from) = (to.add(done), from.add(done * apart));
                    let lanes = (count - done).min(LANES);
                    #[cfg(target_arch = "x86_64")]
                    if S::SET == stridebench_kernels::simd::Set::Avx512 {
                        super::vectors::pick_bytes(to, from, apart, lanes);
                        continue;
                    }
                    (0..lanes).for_each(|k| *to.add(k) = (*from.add(k * apart)).into());
                }
                start = start.wrapping_offset(step.out.pitch);
            }
        }
    }
}

/// Converts a value into contiguous lines.
pub struct Write<P>(PhantomData<P>);

impl<P: Primitive<Third = ()>> Kernel for Write<P> {
    #[inline(always)]
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame) {
        let (size, value, streams) = (size_of::<P::Out>(), step.args[0], frame.streams);
        // Streaming goes by whole lines and whole packs.
        let group = (LINE / size).max(LANES);
        // SAFETY: the lines are those of the operand, and the value has their points.
        unsafe {
            let part = operand(step).locate(frame, true);
            let (mut start, count) = (corner(&value, frame, &part), part.points.len());
            for number in 0..part.lines.len() {
                let ((mut to, coming), mut from, mut rest) = (line(frame, number), start, count);
                let mut ahead = coming.addr().wrapping_sub(to.addr()) as isize;
                if streams && to.addr().is_multiple_of(size) {
                    let head = (to.addr().wrapping_neg() % LINE / size).min(count);
                    if head > 0 {
                        Self::stored::<S>(to, from, value.step, head, ahead);
                        (to, from, rest) =
                            (to.add(head * size), from.offset(along(&value, head)), count - head);
                    }
                    while rest >= group {
                        keep_loop();
                        let mut lines = std::mem::zeroed::<[S::Line; 4]>();
                        for k in 0..group / LANES {
                            store(
                                lines.as_mut_ptr().cast::<Pack<P::Out>>().add(k).cast(),
                                unary::<S, P>(load(from)),
                            );
                            from = from.offset(value.step);
                        }
                        for &line in &lines[..group * size / LINE] {
                            S::stream(to, line);
                            to = to.add(LINE);
                        }
                        rest -= group;
                    }
                    // Only the ends of lines go through the cache.
                    ahead *= isize::from(rest > 0);
                }
                Self::stored::<S>(to, from, value.step, rest, ahead);
                start = start.wrapping_offset(value.pitch * operand(step).run as isize);
            }
        }
    }
}

impl<P: Primitive<Third = ()>> Write<P> {
    #[inline(always)]
    unsafe fn stored<S: Isa>(
        mut to: *mut u8,
        mut from: *const u8,
        step: isize,
        count: usize,
        ahead: isize,
    ) {
        // SAFETY: the caller passes that many points.
        unsafe {
            for _ in 0..count / LANES {
                keep_loop();
                fetch::<P::Out>(to.wrapping_offset(ahead));
                store(to, unary::<S, P>(load(from)));
                (to, from) = (to.add(size_of::<Pack<P::Out>>()), from.offset(step));
            }
            let rest = count % LANES;
            if rest > 0 {
                prefetch(to.wrapping_offset(ahead));
                store_first::<S, _>(to, unary::<S, P>(load_first::<S, _>(from, rest)), rest);
            }
        }
    }
}

/// Joins a value to contiguous lines, in order.
pub struct CombineLines<P>(PhantomData<P>);

impl<T: Lane, P: Primitive<In = T, Third = (), Out = T>> Kernel for CombineLines<P> {
    #[inline(always)]
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame) {
        let (value, none) = (step.args[0], [(); LANES]);
        // SAFETY: the lines are those of the operand, and the value has their points.
        unsafe {
            let part = operand(step).locate(frame, true);
            let (mut start, count) = (corner(&value, frame, &part), part.points.len());
            for number in 0..part.lines.len() {
                let ((mut to, mut coming), mut from) = (line(frame, number), start);
                prefetch(coming.wrapping_add(count * size_of::<T>() - 1));
                for _ in 0..count / LANES {
                    keep_loop();
                    fetch::<T>(coming);
                    store(to, P::pack::<S>(load(to), load(from), none));
                    (to, from) = (to.add(size_of::<Pack<T>>()), from.offset(value.step));
                    coming = coming.wrapping_add(size_of::<Pack<T>>());
                }
                let rest = count % LANES;
                if rest > 0 {
                    prefetch(coming);
                    let (old, new) = (load_first::<S, T>(to, rest), load_first::<S, T>(from, rest));
                    store_first::<S, T>(to, P::pack::<S>(old, new, none), rest);
                }
                start = start.wrapping_offset(value.pitch * operand(step).run as isize);
            }
        }
    }
}

/// What is done with an element of a tensor and the value's element for the same point.
pub trait Transfer {
    /// Whether it is a copy into the buffer, or one out of it, which a mover can do too.
    const COPIES_IN: Option<bool>;

    /// # Safety
    /// Both are valid.
    unsafe fn point<S: Isa>(element: *mut u8, value: *mut u8);
}

pub struct Gather<T>(PhantomData<T>);
pub struct Scatter<T>(PhantomData<T>);
pub struct Combine<P>(PhantomData<P>);

impl<T: Lane> Transfer for Gather<T> {
    const COPIES_IN: Option<bool> = Some(true);

    #[inline(always)]
    unsafe fn point<S: Isa>(element: *mut u8, value: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { value.copy_from_nonoverlapping(element, size_of::<T>()) }
    }
}

impl<T: Lane> Transfer for Scatter<T> {
    const COPIES_IN: Option<bool> = Some(false);

    #[inline(always)]
    unsafe fn point<S: Isa>(element: *mut u8, value: *mut u8) {
        // SAFETY: the caller's promise. A factor in place may be the target itself.
        unsafe { element.cast::<T>().write_unaligned(value.cast::<T>().read_unaligned()) }
    }
}

impl<T: Lane, P: Primitive<In = T, Third = (), Out = T>> Transfer for Combine<P> {
    const COPIES_IN: Option<bool> = None;

    #[inline(always)]
    unsafe fn point<S: Isa>(element: *mut u8, value: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { *element.cast() = P::one::<S>(*element.cast(), *value.cast(), ()) }
    }
}

/// Transfers any elements, in order.
pub struct Points<T>(PhantomData<T>);

impl<T: Transfer> Kernel for Points<T> {
    #[inline(always)]
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame) {
        let (operand, value) =
            (operand(step), if T::COPIES_IN == Some(true) { step.out } else { step.args[0] });
        // SAFETY: the points are those of the operand, and the value has each of them.
        unsafe {
            let part = operand.part(&frame.tile);
            let (mut start, shape) =
                (corner(&value, frame, &part), [part.lines.len(), part.points.len()]);
            if let Some((_, mover)) = operand.movers.iter().find(|known| known.0 == shape) {
                let memory = operand.start(&frame.tile, &part) as *mut u8;
                return match T::COPIES_IN {
                    Some(true) => mover.run(start, memory, operand.ahead(frame)),
                    _ => mover.run(memory, start, 0),
                };
            }
            let (part, stride) = (operand.locate(frame, false), along(&value, 1));
            for number in 0..part.lines.len() {
                let mut own = start;
                for &element in operand.points(frame, &part, number) {
                    keep_loop();
                    T::point::<S>(element as *mut u8, own);
                    own = own.wrapping_offset(stride);
                }
                start = start.wrapping_offset(value.pitch);
            }
        }
    }
}
