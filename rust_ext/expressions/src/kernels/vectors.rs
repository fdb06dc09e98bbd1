//! Parts of reductions and reads, in x86 instructions.

#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "every line is an intrinsic under its function's contract"
)]

use std::arch::x86_64::*;
use std::mem::transmute_copy as cast;

use stridebench_kernels::DType;
use stridebench_kernels::simd::{Isa, Set, prefetch};

use super::lanes::{LANES, keep_loop};
use crate::Reduction;
use crate::step::Rough;

/// Joins two lines of accumulators, if there are instructions for it.
///
/// # Safety
/// The processor has `S`.
#[inline(always)]
pub unsafe fn join<S: Isa>(how: (Reduction, DType), x: S::Line, y: S::Line) -> Option<S::Line> {
    // The hardware's max and min give their second operand if either is NaN.
    macro_rules! wide {
        ($op:ident) => {
            cast(&$op(cast(&x), cast(&y)))
        };
        ($op:ident, $compare:ident) => {{
            let (x, y) = (cast(&x), cast(&y));
            cast(&$op(x, $compare::<_CMP_ORD_Q>(x, x), x, y))
        }};
    }
    macro_rules! halves {
        ($vector:ty, |$a:ident, $b:ident| $value:expr) => {{
            let (x, y): ([$vector; 2], [$vector; 2]) = (cast(&x), cast(&y));
            cast(&[
                {
                    let ($a, $b) = (x[0], y[0]);
                    $value
                },
                {
                    let ($a, $b) = (x[1], y[1]);
                    $value
                },
            ])
        }};
    }
    use {DType::*, Reduction::*};
    Some(match (S::SET, how) {
        (Set::Avx512, (Sum, F64 | C128)) => wide!(_mm512_add_pd),
        (Set::Avx512, (Sum, I64)) => wide!(_mm512_add_epi64),
        (Set::Avx512, (Prod, F64)) => wide!(_mm512_mul_pd),
        (Set::Avx512, (Max, F32)) => wide!(_mm512_mask_max_ps, _mm512_cmp_ps_mask),
        (Set::Avx512, (Min, F32)) => wide!(_mm512_mask_min_ps, _mm512_cmp_ps_mask),
        (Set::Avx512, (Max, F64)) => wide!(_mm512_mask_max_pd, _mm512_cmp_pd_mask),
        (Set::Avx512, (Min, F64)) => wide!(_mm512_mask_min_pd, _mm512_cmp_pd_mask),
        (Set::Avx512, (Max, I32)) => wide!(_mm512_max_epi32),
        (Set::Avx512, (Min, I32)) => wide!(_mm512_min_epi32),
        (Set::Avx2, (Sum, F64 | C128)) => halves!(__m256d, |a, b| _mm256_add_pd(a, b)),
        (Set::Avx2, (Prod, F64)) => halves!(__m256d, |a, b| _mm256_mul_pd(a, b)),
        (Set::Avx2, (Max, F32)) => halves!(__m256, |a, b| _mm256_blendv_ps(
            _mm256_max_ps(a, b),
            a,
            _mm256_cmp_ps::<_CMP_UNORD_Q>(a, a)
        )),
        (Set::Avx2, (Min, F32)) => halves!(__m256, |a, b| _mm256_blendv_ps(
            _mm256_min_ps(a, b),
            a,
            _mm256_cmp_ps::<_CMP_UNORD_Q>(a, a)
        )),
        _ => return None,
    })
}

/// A line whose lanes together have the sum of a row of `f32`. Four packs are added in pairs before
/// they are widened, which takes a third of the time and rounds each term twice more.
///
/// # Safety
/// The processor has AVX-512, and the row has `count` elements in packs that are `step` apart.
#[inline(always)]
pub unsafe fn rough_sum(
    mut from: *const u8,
    step: isize,
    mut count: usize,
    ahead: isize,
    how: Rough,
) -> __m512d {
    let mut sums = [_mm512_setzero_pd(); 2];
    while count > 0 {
        keep_loop();
        let (mut packs, lanes) = ([_mm512_setzero_ps(); 4], count.min(4 * LANES));
        let mask = _bzhi_u64(!0, lanes as u32);
        if how.fetches && ahead != 0 {
            (0..4).for_each(|k| prefetch(from.wrapping_offset(k * step + ahead)));
        }
        if how.is_bf16 {
            // Their order does not matter, so even and odd ones widen without a shuffle.
            for k in 0..2 {
                let at = from.wrapping_offset(2 * k as isize * step).cast();
                let both = match lanes == 4 * LANES {
                    true => _mm512_loadu_epi16(at),
                    false => _mm512_maskz_loadu_epi16((mask >> (2 * k * LANES)) as u32, at),
                };
                packs[2 * k] = cast(&_mm512_slli_epi32::<16>(both));
                packs[2 * k + 1] = cast(&_mm512_and_si512(both, _mm512_set1_epi32(!0xffff)));
            }
        } else {
            for (k, pack) in packs.iter_mut().enumerate() {
                let at = from.wrapping_offset(k as isize * step).cast();
                *pack = match lanes == 4 * LANES {
                    true => _mm512_loadu_ps(at),
                    false => _mm512_maskz_loadu_ps((mask >> (k * LANES)) as u16, at),
                };
            }
        }
        if how.squares {
            for pack in &mut packs {
                *pack = _mm512_mul_ps(*pack, *pack);
            }
        }
        let sum =
            _mm512_add_ps(_mm512_add_ps(packs[0], packs[1]), _mm512_add_ps(packs[2], packs[3]));
        sums[0] = _mm512_add_pd(sums[0], _mm512_cvtps_pd(_mm512_castps512_ps256(sum)));
        sums[1] = _mm512_add_pd(sums[1], _mm512_cvtps_pd(_mm512_extractf32x8_ps::<1>(sum)));
        (from, count) = (from.wrapping_offset(4 * step), count - lanes);
    }
    _mm512_add_pd(sums[0], sums[1])
}

/// The sums of up to four packs of columns. Four rows are added before they are widened, or eight
/// of `bf16`, which has bits to spare. `row` gives a row's address and how far on to prefetch.
///
/// # Safety
/// The processor has AVX-512, and each row has `count` elements in packs that are `step` apart.
#[inline(always)]
pub unsafe fn rough_down(
    row: impl Fn(usize) -> (*const u8, isize),
    rows: usize,
    step: isize,
    count: usize,
    how: Rough,
) -> [__m512d; 8] {
    let (mut sums, mask) = ([_mm512_setzero_pd(); 8], !0u64 >> (4 * LANES - count));
    let (mut done, run) = (0, if how.is_bf16 { 8 } else { 4 });
    while done < rows {
        let (mut packs, end) = ([_mm512_setzero_ps(); 4], rows.min(done + run));
        while done < end {
            keep_loop();
            let (from, ahead) = row(done);
            for (k, pack) in packs.iter_mut().enumerate() {
                let (at, mask) =
                    (from.wrapping_offset(k as isize * step), (mask >> (k * LANES)) as u16);
                if how.fetches && (k % 2 == 0 || !how.is_bf16) {
                    prefetch(at.wrapping_offset(ahead));
                }
                let term = if how.is_bf16 {
                    let halves = _mm256_maskz_loadu_epi16(mask, at.cast());
                    cast(&_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves)))
                } else {
                    _mm512_maskz_loadu_ps(mask, at.cast())
                };
                let term = if how.squares { _mm512_mul_ps(term, term) } else { term };
                *pack = _mm512_add_ps(*pack, term);
            }
            done += 1;
        }
        for (k, pack) in packs.into_iter().enumerate() {
            let (low, high) = (_mm512_castps512_ps256(pack), _mm512_extractf32x8_ps::<1>(pack));
            sums[2 * k] = _mm512_add_pd(sums[2 * k], _mm512_cvtps_pd(low));
            sums[2 * k + 1] = _mm512_add_pd(sums[2 * k + 1], _mm512_cvtps_pd(high));
        }
    }
    sums
}

/// Widens up to a pack of bytes that are `apart` from each other, which is at most 4.
///
/// # Safety
/// The processor has AVX-512, and `count` lanes, one at least, are valid on both sides.
#[inline(always)]
pub unsafe fn pick_bytes(to: *mut i32, from: *const u8, apart: usize, count: usize) {
    let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    let places = _mm512_mullo_epi32(lanes, _mm512_set1_epi32(apart as i32));
    let bytes =
        _mm512_maskz_loadu_epi8(_bzhi_u64(!0, ((count - 1) * apart + 1) as u32), from.cast());
    let words = _mm512_permutexvar_epi32(_mm512_srli_epi32::<2>(places), bytes);
    let shifts = _mm512_slli_epi32::<3>(_mm512_and_si512(places, _mm512_set1_epi32(3)));
    let pack = _mm512_and_si512(_mm512_srlv_epi32(words, shifts), _mm512_set1_epi32(0xff));
    _mm512_mask_storeu_epi32(to, _bzhi_u32(!0, count as u32) as u16, pack);
}
