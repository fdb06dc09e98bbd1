//! Packs of elements as plain arrays, which the compiler keeps in the vectors of each instruction set.

use std::mem::zeroed;

use stridebench_kernels::axes::LINE;
use stridebench_kernels::simd::{Isa, prefetch};

/// One line of `f32`. Packs of every type are this long, so that casts go lane by lane.
pub const LANES: usize = 16;

pub type Pack<T> = [T; LANES];

/// Types whose every pattern of bits is a value.
pub trait Lane: Copy {}
impl<T: Copy> Lane for T {}

/// A pack of `$value` for each `$lane`. A closure would not be sure to get the set's features.
macro_rules! lanes {
    ($lane:ident => $value:expr) => {{
        let mut pack = [const { std::mem::MaybeUninit::uninit() }; $crate::kernels::LANES];
        #[allow(clippy::needless_range_loop, reason = "the value indexes other packs")]
        for $lane in 0..$crate::kernels::LANES {
            pack[$lane] = std::mem::MaybeUninit::new($value);
        }
        $crate::kernels::lanes::filled(pack)
    }};
}
pub(crate) use lanes;

/// Only for [`lanes`].
#[inline(always)]
pub fn filled<T: Lane>(pack: Pack<std::mem::MaybeUninit<T>>) -> Pack<T> {
    // SAFETY: the macro writes every lane.
    unsafe { std::mem::transmute_copy(&pack) }
}

/// `if`, with no branch. The compiler does not vectorise lanes that have one.
#[inline(always)]
pub fn pick<T: Lane>(condition: bool, x: T, y: T) -> T {
    std::hint::select_unpredictable(condition, x, y)
}

/// Keeps the compiler from vectorising a loop over packs again, which it would do with gathers.
#[inline(always)]
pub fn keep_loop() {
    // SAFETY: it is no instruction.
    unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) };
}

/// # Safety
/// The pack is valid.
#[inline(always)]
pub unsafe fn load<T: Lane>(from: *const u8) -> Pack<T> {
    // SAFETY: the caller's promise.
    unsafe { from.cast::<Pack<T>>().read_unaligned() }
}

/// # Safety
/// The pack is valid.
#[inline(always)]
pub unsafe fn store<T: Lane>(to: *mut u8, pack: Pack<T>) {
    // SAFETY: the caller's promise.
    unsafe { to.cast::<Pack<T>>().write_unaligned(pack) }
}

/// Reads only the first `count` lanes. The others are zero.
///
/// # Safety
/// The processor has `S`, and those lanes are valid.
#[inline(always)]
pub unsafe fn load_first<S: Isa, T: Lane>(from: *const u8, count: usize) -> Pack<T> {
    // SAFETY: the caller's promise, and a pack is at most four lines.
    unsafe {
        let (mut lines, bytes) = (zeroed::<[S::Line; 4]>(), count * size_of::<T>());
        if size_of::<T>() == 1 {
            lines.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(from, count);
        } else {
            for (k, line) in lines[..size_of::<Pack<T>>().div_ceil(LINE)].iter_mut().enumerate() {
                let part = 0..bytes.saturating_sub(k * LINE).min(LINE);
                *line = S::load_part(from.wrapping_add(k * LINE), part);
            }
        }
        load(lines.as_ptr().cast())
    }
}

/// # Safety
/// As [`load_first`].
#[inline(always)]
pub unsafe fn store_first<S: Isa, T: Lane>(to: *mut u8, pack: Pack<T>, count: usize) {
    // SAFETY: as `load_first`.
    unsafe {
        let (mut lines, bytes) = (zeroed::<[S::Line; 4]>(), count * size_of::<T>());
        store(lines.as_mut_ptr().cast(), pack);
        if size_of::<T>() == 1 {
            return to.copy_from_nonoverlapping(lines.as_ptr().cast(), count);
        }
        for (k, line) in lines[..size_of::<Pack<T>>().div_ceil(LINE)].iter().enumerate() {
            let part = 0..bytes.saturating_sub(k * LINE).min(LINE);
            S::store_part(to.wrapping_add(k * LINE), *line, part);
        }
    }
}

/// Starts to load the lines of a pack.
#[inline(always)]
pub fn fetch<T: Lane>(address: *const u8) {
    for line in 0..size_of::<Pack<T>>().div_ceil(LINE) {
        prefetch(address.wrapping_add(line * LINE));
    }
}
