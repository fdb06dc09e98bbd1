//! Plain loops over a line, which the compiler vectorises as the baseline allows.

use std::array::from_fn;
use std::ops::Range;

use half::{bf16, f16};

use super::{Isa, Job};
use crate::DType;
use crate::axes::LINE;
use crate::element::{Arith, Element, narrow_bf16, widen_bf16};

pub struct Portable;

impl Isa for Portable {
    const SET: super::Set = super::Set::Portable;
    type Line = [u128; 4];
}

#[inline(never)]
pub unsafe fn enter<J: Job>(job: J) -> J::Output {
    // SAFETY: the caller's promise.
    unsafe { job.run::<Portable>() }
}

#[inline(always)]
pub unsafe fn load_part<L>(from: *const u8, part: Range<usize>) -> L {
    // SAFETY: a line is 64 plain bytes, and the caller vouches for `part`.
    unsafe {
        let mut line: L = std::mem::zeroed();
        let to = (&raw mut line).cast::<u8>().add(part.start);
        to.copy_from_nonoverlapping(from.wrapping_add(part.start), part.len());
        line
    }
}

#[inline(always)]
pub unsafe fn store_part<L>(to: *mut u8, line: L, part: Range<usize>) {
    // SAFETY: as `load_part`.
    unsafe {
        let from = (&raw const line).cast::<u8>().add(part.start);
        to.wrapping_add(part.start).copy_from_nonoverlapping(from, part.len());
    }
}

#[inline(always)]
pub fn interleave<const UNIT: usize>(a: [u8; LINE], b: [u8; LINE]) -> [[u8; LINE]; 2] {
    let mut halves = [[0; LINE]; 2];
    for (half, line) in halves.iter_mut().enumerate() {
        for at in (0..LINE).step_by(UNIT) {
            let (quarter, element) = (at / 16 * 16, at % 16 / UNIT);
            let from = quarter + half * 8 + element / 2 * UNIT;
            line[at..at + UNIT].copy_from_slice(&[&a, &b][element % 2][from..from + UNIT]);
        }
    }
    halves
}

#[inline(always)]
pub fn transpose_quarters(lines: [[u128; 4]; 4]) -> [[u128; 4]; 4] {
    from_fn(|column| from_fn(|row| lines[row][column]))
}

#[inline(always)]
pub fn widen<T: Element>(halves: [u16; LINE / 4]) -> [f32; LINE / 4] {
    halves.map(|bits| match T::DTYPE {
        DType::F16 => f16::from_bits(bits).to_f32(),
        _ => widen_bf16(bf16::from_bits(bits)),
    })
}

#[inline(always)]
pub fn narrow<T: Element>(values: [f32; LINE / 4]) -> [u16; LINE / 4] {
    values.map(|value| match T::DTYPE {
        DType::F16 => f16::from_f32(value).to_bits(),
        _ => narrow_bf16(value).to_bits(),
    })
}

#[inline(always)]
pub unsafe fn apply<T: Element, L>(op: Arith, mut a: L, b: L) -> L {
    let (x, y) = ((&raw mut a).cast::<T>(), (&raw const b).cast::<T>());
    for lane in 0..size_of::<L>() / size_of::<T>() {
        // SAFETY: the lane is inside both vectors, which are aligned for any element.
        unsafe { *x.add(lane) = (*x.add(lane)).apply(op, *y.add(lane)) };
    }
    a
}
