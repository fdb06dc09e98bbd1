//! Vectors of one cache line, on each instruction set, and the run-time choice between them.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;

use std::ops::Range;

use crate::axes::LINE;
use crate::element::{Arith, Element};
pub(crate) use portable::Portable;

/// An instruction set that this processor has: values come only from [`Level::available`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level(Set);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Set {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Level {
    /// Slowest first.
    pub fn available() -> Vec<Self> {
        let sets = [
            Some(Set::Portable),
            #[cfg(target_arch = "x86_64")]
            avx2::detected().then_some(Set::Avx2),
            #[cfg(target_arch = "x86_64")]
            avx512::detected().then_some(Set::Avx512),
        ];
        sets.into_iter().flatten().map(Self).collect()
    }

    pub fn best() -> Self {
        Self::available().pop().expect("the portable set is always there")
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Set::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => "avx512",
        }
    }

    /// This set, with no vector wider than 256 bits.
    pub fn narrowed(self) -> Self {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => Self(Set::Avx2),
            _ => self,
        }
    }

    /// Whether [`Isa::shuffle`] is a few instructions rather than a loop.
    pub fn shuffles_quickly(self) -> bool {
        self.name() == "avx512"
    }

    /// # Safety
    /// As the job's `run`.
    #[inline(always)]
    pub unsafe fn run<J: Job>(self, job: J) -> J::Output {
        // SAFETY: a `Level` exists only for a set that was detected.
        unsafe { self.entry()(job) }
    }

    /// What [`Self::run`] calls, for a plan to keep.
    #[inline(always)]
    pub fn entry<J: Job>(self) -> unsafe fn(J) -> J::Output {
        match self.0 {
            Set::Portable => portable::enter,
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => avx2::enter,
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => avx512::enter,
        }
    }
}

/// A kernel that is compiled once for each instruction set. `run`, and all that it calls with
/// `S`, must be `#[inline(always)]`, since only inlined code gets the set's target features.
pub trait Job {
    type Output;

    /// # Safety
    /// The processor has `S`, and the job's addresses are valid.
    unsafe fn run<S: Isa>(self) -> Self::Output;
}

/// Moves 16-bit words from one line of memory to another: word `i` of the destination, where
/// bit `i` of `store` is set, comes from word `from[i]` of the source. `load` marks those words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub from: [u16; LINE / 2],
    pub load: u32,
    pub store: u32,
}

/// Operations on 64 bytes. The defaults are the portable versions.
///
/// # Safety
/// Every method needs the processor to have the set, and the bytes that it names to be valid.
#[allow(clippy::missing_safety_doc, reason = "it is the same for every method")]
pub trait Isa {
    const SET: Set;
    type Line: Copy;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self::Line {
        // SAFETY: the trait's contract.
        unsafe { from.cast::<Self::Line>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, line: Self::Line) {
        // SAFETY: the trait's contract.
        unsafe { to.cast::<Self::Line>().write_unaligned(line) }
    }

    /// A line of copies of one element.
    #[inline(always)]
    unsafe fn splat<T: Element>(from: *const u8) -> Self::Line {
        // SAFETY: the trait's contract, and lines are 64 plain bytes.
        unsafe {
            match size_of::<T>() {
                2 => cast([from.cast::<u16>().read_unaligned(); 32]),
                4 => cast([from.cast::<u32>().read_unaligned(); 16]),
                8 => cast([from.cast::<u64>().read_unaligned(); 8]),
                _ => cast([from.cast::<[u64; 2]>().read_unaligned(); 4]),
            }
        }
    }

    /// A line of elements that are `stride` bytes apart.
    #[inline(always)]
    unsafe fn collect<T: Element>(from: *const u8, stride: isize) -> Self::Line {
        // SAFETY: the trait's contract, and lines are 64 plain bytes.
        unsafe {
            if stride == size_of::<T>() as isize {
                return Self::load(from);
            }
            let mut line: Self::Line = std::mem::zeroed();
            for lane in 0..LINE / size_of::<T>() {
                let to = (&raw mut line).cast::<u8>().add(lane * size_of::<T>());
                to.copy_from_nonoverlapping(from.offset(lane as isize * stride), size_of::<T>());
            }
            line
        }
    }

    /// The reverse of [`Self::collect`].
    #[inline(always)]
    unsafe fn spread<T: Element>(to: *mut u8, stride: isize, line: Self::Line) {
        // SAFETY: the trait's contract.
        unsafe {
            if stride == size_of::<T>() as isize {
                return Self::store(to, line);
            }
            for lane in 0..LINE / size_of::<T>() {
                let from = (&raw const line).cast::<u8>().add(lane * size_of::<T>());
                to.offset(lane as isize * stride).copy_from_nonoverlapping(from, size_of::<T>());
            }
        }
    }

    /// Stores past the cache. `to` is aligned to a line, and [`fence`] must follow.
    #[inline(always)]
    unsafe fn stream(to: *mut u8, line: Self::Line) {
        // SAFETY: the trait's contract.
        unsafe { Self::store(to, line) }
    }

    /// Reads only the bytes `part`, whose bounds are even; the others are zero.
    #[inline(always)]
    unsafe fn load_part(from: *const u8, part: Range<usize>) -> Self::Line {
        // SAFETY: the trait's contract.
        unsafe { portable::load_part(from, part) }
    }

    #[inline(always)]
    unsafe fn store_part(to: *mut u8, line: Self::Line, part: Range<usize>) {
        // SAFETY: the trait's contract.
        unsafe { portable::store_part(to, line, part) }
    }

    /// The first `at` bytes of `low` and the rest of `high`.
    #[inline(always)]
    unsafe fn splice(low: Self::Line, mut high: Self::Line, at: usize) -> Self::Line {
        // SAFETY: `high` is a line of this frame.
        unsafe { portable::store_part((&raw mut high).cast(), low, 0..at) };
        high
    }

    #[inline(always)]
    unsafe fn shuffle(to: *mut u8, from: *const u8, pattern: &Pattern) {
        for (word, source) in pattern.from.into_iter().enumerate() {
            if pattern.store >> word & 1 == 1 {
                // SAFETY: the trait's contract.
                unsafe { *to.cast::<u16>().add(word) = *from.cast::<u16>().add(source.into()) };
            }
        }
    }

    /// Within each 16 bytes, alternates the `UNIT`-byte elements of `a` and `b`: those of the
    /// low halves, then those of the high halves.
    #[inline(always)]
    unsafe fn interleave<const UNIT: usize>(a: Self::Line, b: Self::Line) -> [Self::Line; 2] {
        // SAFETY: lines are 64 plain bytes.
        unsafe { cast(portable::interleave::<UNIT>(cast(a), cast(b))) }
    }

    /// Transposes four lines as a 4x4 matrix of 16-byte elements.
    #[inline(always)]
    unsafe fn transpose_quarters(lines: [Self::Line; 4]) -> [Self::Line; 4] {
        // SAFETY: lines are 64 plain bytes.
        unsafe { cast(portable::transpose_quarters(cast(lines))) }
    }

    /// Reads half a line of `f16` or `bf16` as a line of `f32`.
    #[inline(always)]
    unsafe fn widen<T: Element>(from: *const u8) -> Self::Line {
        // SAFETY: the trait's contract, and lines are 64 plain bytes.
        unsafe { cast(portable::widen::<T>(*from.cast())) }
    }

    /// The reverse, rounded to nearest even. Any NaN must stem from `T`s or from arithmetic.
    #[inline(always)]
    unsafe fn narrow<T: Element>(to: *mut u8, line: Self::Line) {
        // SAFETY: as above.
        unsafe { *to.cast() = portable::narrow::<T>(cast(line)) }
    }

    #[inline(always)]
    unsafe fn apply<T: Element>(op: Arith, a: Self::Line, b: Self::Line) -> Self::Line {
        // SAFETY: lines are 64 plain bytes.
        unsafe { portable::apply::<T, _>(op, a, b) }
    }
}

/// Starts to load a line. Into L1: on Zen 5 that kept more misses in flight than into L2.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and cannot fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

#[inline(always)]
pub fn prefetch_range(start: *const u8, bytes: usize) {
    let mut line = start.map_addr(|address| address / LINE * LINE);
    while line < start.wrapping_add(bytes) {
        prefetch(line);
        line = line.wrapping_add(LINE);
    }
}

/// Orders this thread's streaming stores before whatever it does next.
pub fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// # Safety
/// The types are plain bytes of one size.
#[inline(always)]
unsafe fn cast<A, B>(value: A) -> B {
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&value) }
}
