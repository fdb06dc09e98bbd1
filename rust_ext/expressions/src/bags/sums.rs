//! The kernel of bags: some columns of some bags, with their sums in registers.

use std::marker::PhantomData;
use std::mem::{transmute_copy as cast, zeroed};
use std::ops::Range;

use stridebench_kernels::axes::LINE;
use stridebench_kernels::simd::{Isa, Job, Set, prefetch};
use stridebench_kernels::{DType, Element, IndexError, Slots};

use super::{Bags, Divisor};
use crate::kernels::{LANES, Pack, keep_loop};

/// Half of AVX-512's registers. Narrower sets keep some of the sums in L1.
pub const MOST_PACKS: usize = 16;
/// The entries that are added in `f32` before their sum is set aside in `f64`.
const RUN: usize = 64;
/// How far ahead rows are prefetched, at most. From a sweep on Zen 5.
const AHEAD_BYTES: usize = 16 << 10;
const AHEAD_ENTRIES: usize = 96;

/// `N` packs cover the columns. Those that would pass the end are moved back, and so overlap.
pub struct Sums<'a, T, const N: usize = 0> {
    plan: &'a Bags,
    slots: Slots<'a>,
    bags: Range<usize>,
    columns: Range<usize>,
    element: PhantomData<T>,
}

impl<'a, T: Element> Sums<'a, T> {
    pub fn new(
        plan: &'a Bags,
        slots: Slots<'a>,
        bags: Range<usize>,
        columns: Range<usize>,
    ) -> Self {
        Self { plan, slots, bags, columns, element: PhantomData }
    }

    /// # Safety
    /// The plan's tensors are valid, and the columns fill from one pack to [`MOST_PACKS`].
    pub unsafe fn run(self) -> Result<(), IndexError> {
        let Self { plan, slots, bags, columns, element } = self;
        macro_rules! in_packs {
            ($($count:expr),*) => {$(
                if columns.len() <= $count * LANES {
                    let job = Sums::<T, { $count }> { plan, slots, bags, columns, element };
                    // SAFETY: the caller's promise.
                    return unsafe { plan.level.run(job) };
                }
            )*};
        }
        in_packs!(1, 2, 4, 6, 8, 12, MOST_PACKS);
        unreachable!("the caller cuts wider rows")
    }
}

impl<T: Element, const N: usize> Job for Sums<'_, T, N> {
    type Output = Result<(), IndexError>;

    #[inline(always)]
    unsafe fn run<S: Isa>(self) -> Self::Output {
        let Self { plan, slots, bags, columns, .. } = self;
        let &Bags { table, target, indices, rows, wrap, has_wide_indices, .. } = plan;
        let (size, pack) = (size_of::<T>(), size_of::<Pack<T>>());
        let (corner, bytes) = ((columns.start * size) as isize, columns.len() * size);
        let place = |k: usize| if k < N / 2 { k * pack } else { (k * pack).min(bytes - pack) };
        let (first_row, first_index) =
            (table.origin.at(slots, corner), indices.origin.at(slots, 0));
        let weights = plan.weights.map(|own| (own.origin.at(slots, 0), own.stride));
        let ahead = (AHEAD_BYTES / bytes).min(AHEAD_ENTRIES);
        let in_lines = (first_row.addr() | table.stride as usize | bytes).is_multiple_of(LINE);
        // SAFETY: the caller's promise. Entries are below the plan's, and each index is checked.
        unsafe {
            let given = |entry: usize| {
                let at = first_index.offset(entry as isize * indices.stride);
                if has_wide_indices { *at.cast() } else { i64::from(*at.cast::<i32>()) }
            };
            let number = |index: i64| index + (index >> 63 & wrap);
            let row = |number: i64| {
                first_row.wrapping_offset((number as isize).wrapping_mul(table.stride))
            };
            // A closure this long might not be inlined, and a call would spill the sums.
            macro_rules! fetch {
                ($entry:expr) => {
                    let row = row(number(given($entry)));
                    for line in 0..(N * pack).div_ceil(LINE) {
                        prefetch(row.wrapping_add(place(line * LINE / pack)));
                    }
                    if !in_lines {
                        prefetch(row.wrapping_add(bytes - 1));
                    }
                };
            }
            let mut end = plan.start(slots, bags.start);
            let fetched = if plan.fetches { plan.start(slots, bags.end) } else { 0 };
            for entry in end..fetched.min(end + ahead) {
                fetch!(entry);
            }
            for bag in bags {
                let entries = end..plan.start(slots, bag + 1);
                let to = target.origin.at(slots, corner + bag as isize * target.stride);
                let (mut entry, mut aside) = (entries.start, None::<[Pack<f64>; N]>);
                end = entries.end;
                let mut sums: [S::Line; N];
                loop {
                    sums = zeroed();
                    let stop = end.min(entry + RUN);
                    while entry < stop {
                        keep_loop();
                        if entry + ahead < fetched {
                            fetch!(entry + ahead);
                        }
                        let index = given(entry);
                        if number(index) as u64 >= rows as u64 {
                            return Err(IndexError { index, extent: rows });
                        }
                        let weight = match weights {
                            Some((first, stride)) => {
                                let copies = S::splat::<T>(first.offset(entry as isize * stride));
                                read::<S, T>((&raw const copies).cast())
                            }
                            None => cast(&[1f32; LANES]),
                        };
                        let from = row(number(index));
                        for (k, sum) in sums.iter_mut().enumerate() {
                            *sum =
                                multiply_add::<S>(read::<S, T>(from.add(place(k))), weight, *sum);
                        }
                        entry += 1;
                    }
                    if entries.len() <= RUN {
                        break;
                    }
                    let totals = aside.get_or_insert([[0.0; LANES]; N]);
                    let mut parts: [Pack<f32>; N] = cast(&sums);
                    set_aside(totals.as_flattened_mut(), parts.as_flattened_mut());
                    if entry == end {
                        sums = cast(&parts);
                        break;
                    }
                }
                let count = entries.len().max(usize::from(plan.divisor == Divisor::CountOrOne));
                for (k, &sum) in sums.iter().enumerate() {
                    let sum =
                        if plan.divisor == Divisor::None { sum } else { divide::<S>(sum, count) };
                    match T::DTYPE {
                        DType::F32 => S::store(to.add(place(k)), sum),
                        _ => S::narrow::<T>(to.add(place(k)), sum),
                    }
                }
            }
        }
        Ok(())
    }
}

/// Adds each part to its total, and leaves that total, rounded, in its place.
#[inline(always)]
fn set_aside(totals: &mut [f64], parts: &mut [f32]) {
    // The compiler must not take the registers of the sums apart to suit this loop.
    for (total, part) in totals.iter_mut().zip(std::hint::black_box(parts)) {
        *total += f64::from(*part);
        *part = *total as f32;
    }
}

/// # Safety
/// The processor has `S`, and the pack is valid.
#[inline(always)]
unsafe fn read<S: Isa, T: Element>(from: *const u8) -> S::Line {
    // SAFETY: the caller's promise.
    unsafe { if T::DTYPE == DType::F32 { S::load(from) } else { S::widen::<T>(from) } }
}

/// # Safety
/// The processor has `S`.
#[inline(always)]
unsafe fn multiply_add<S: Isa>(x: S::Line, y: S::Line, sum: S::Line) -> S::Line {
    // SAFETY: the caller's promise, and a line is a pack of `f32`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{__m256, _mm256_fmadd_ps, _mm512_fmadd_ps};
            if S::SET == Set::Avx512 {
                return cast(&_mm512_fmadd_ps(cast(&x), cast(&y), cast(&sum)));
            } else if S::SET == Set::Avx2 {
                let [x, y, sum]: [[__m256; 2]; 3] = cast(&[x, y, sum]);
                let low = _mm256_fmadd_ps(x[0], y[0], sum[0]);
                return cast(&[low, _mm256_fmadd_ps(x[1], y[1], sum[1])]);
            }
        }
        let [x, y, sum]: [Pack<f32>; 3] = cast(&[x, y, sum]);
        cast(&std::array::from_fn::<_, LANES, _>(|k| x[k] * y[k] + sum[k]))
    }
}

/// # Safety
/// The processor has `S`.
#[inline(always)]
unsafe fn divide<S: Isa>(sum: S::Line, count: usize) -> S::Line {
    // SAFETY: the caller's promise, and a line is a pack of `f32`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if S::SET == Set::Avx512 {
            use std::arch::x86_64::{_mm512_div_ps, _mm512_set1_ps};
            return cast(&_mm512_div_ps(cast(&sum), _mm512_set1_ps(count as f32)));
        }
        let mut pack: Pack<f32> = cast(&sum);
        pack.iter_mut().for_each(|lane| *lane /= count as f32);
        cast(&pack)
    }
}
