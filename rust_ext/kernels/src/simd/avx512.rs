//! One line in one register. Masks make partial lines as cheap as whole ones.

#![allow(unsafe_op_in_unsafe_fn, reason = "every line is an intrinsic under `Isa`'s contract")]

use std::arch::x86_64::*;
use std::ops::Range;

use super::{Isa, Job, Pattern, cast, portable};
use crate::DType;
use crate::element::{Arith, Element};

pub fn detected() -> bool {
    super::avx2::detected()
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

#[target_feature(enable = "avx512bw,avx512dq,avx512vl,bmi2")]
pub unsafe fn enter<J: Job>(job: J) -> J::Output {
    job.run::<Avx512>()
}

struct Avx512;

/// A bit for each 16-bit word of `part`.
#[inline(always)]
fn words(part: Range<usize>) -> u32 {
    ((1u64 << (part.end / 2)) - (1u64 << (part.start / 2))) as u32
}

impl Isa for Avx512 {
    const SET: super::Set = super::Set::Avx512;
    type Line = __m512i;

    #[inline(always)]
    unsafe fn splat<T: Element>(from: *const u8) -> __m512i {
        match size_of::<T>() {
            2 => _mm512_set1_epi16(*from.cast()),
            4 => _mm512_set1_epi32(*from.cast()),
            8 => _mm512_set1_epi64(from.cast::<i64>().read_unaligned()),
            _ => _mm512_broadcast_i32x4(_mm_loadu_si128(from.cast())),
        }
    }

    #[inline(always)]
    unsafe fn stream(to: *mut u8, line: __m512i) {
        _mm512_stream_si512(to.cast(), line);
    }

    #[inline(always)]
    unsafe fn load_part(from: *const u8, part: Range<usize>) -> __m512i {
        _mm512_maskz_loadu_epi16(words(part), from.cast())
    }

    #[inline(always)]
    unsafe fn store_part(to: *mut u8, line: __m512i, part: Range<usize>) {
        _mm512_mask_storeu_epi16(to.cast(), words(part), line);
    }

    #[inline(always)]
    unsafe fn splice(low: __m512i, high: __m512i, at: usize) -> __m512i {
        _mm512_mask_mov_epi16(high, words(0..at), low)
    }

    #[inline(always)]
    unsafe fn shuffle(to: *mut u8, from: *const u8, pattern: &Pattern) {
        let source = _mm512_maskz_loadu_epi16(pattern.load, from.cast());
        let moved = _mm512_permutexvar_epi16(Self::load(pattern.from.as_ptr().cast()), source);
        _mm512_mask_storeu_epi16(to.cast(), pattern.store, moved);
    }

    #[inline(always)]
    unsafe fn interleave<const UNIT: usize>(a: __m512i, b: __m512i) -> [__m512i; 2] {
        match UNIT {
            2 => [_mm512_unpacklo_epi16(a, b), _mm512_unpackhi_epi16(a, b)],
            4 => [_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b)],
            _ => [_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b)],
        }
    }

    #[inline(always)]
    unsafe fn transpose_quarters([a, b, c, d]: [__m512i; 4]) -> [__m512i; 4] {
        const EVEN: i32 = 0b10_00_10_00;
        const ODD: i32 = 0b11_01_11_01;
        let even = [_mm512_shuffle_i64x2::<EVEN>(a, b), _mm512_shuffle_i64x2::<EVEN>(c, d)];
        let odd = [_mm512_shuffle_i64x2::<ODD>(a, b), _mm512_shuffle_i64x2::<ODD>(c, d)];
        [
            _mm512_shuffle_i64x2::<EVEN>(even[0], even[1]),
            _mm512_shuffle_i64x2::<EVEN>(odd[0], odd[1]),
            _mm512_shuffle_i64x2::<ODD>(even[0], even[1]),
            _mm512_shuffle_i64x2::<ODD>(odd[0], odd[1]),
        ]
    }

    #[inline(always)]
    unsafe fn widen<T: Element>(from: *const u8) -> __m512i {
        let halves = _mm256_loadu_si256(from.cast());
        match T::DTYPE {
            DType::F16 => cast(_mm512_cvtph_ps(halves)),
            _ => _mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves)),
        }
    }

    #[inline(always)]
    unsafe fn narrow<T: Element>(to: *mut u8, line: __m512i) {
        _mm256_storeu_si256(
            to.cast(),
            match T::DTYPE {
                DType::F16 => _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(line)),
                _ => _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(rounded(line))),
            },
        )
    }

    #[inline(always)]
    unsafe fn apply<T: Element>(op: Arith, a: __m512i, b: __m512i) -> __m512i {
        match (T::DTYPE, op) {
            (DType::F32, _) | (DType::C64, Arith::Add) => cast(floats(op, cast(a), cast(b))),
            (DType::F64 | DType::C128, Arith::Add) => cast(_mm512_add_pd(cast(a), cast(b))),
            (DType::F64, Arith::Mul) => cast(_mm512_mul_pd(cast(a), cast(b))),
            (DType::I32, Arith::Add) => _mm512_add_epi32(a, b),
            (DType::I32, Arith::Mul) => _mm512_mullo_epi32(a, b),
            (DType::I64, Arith::Add) => _mm512_add_epi64(a, b),
            (DType::I64, Arith::Mul) => _mm512_mullo_epi64(a, b),
            (DType::C64, Arith::Mul) => {
                let (a, b) = (cast(a), cast(b));
                let cross = _mm512_mul_ps(_mm512_movehdup_ps(a), _mm512_permute_ps::<0xb1>(b));
                cast(_mm512_fmaddsub_ps(_mm512_moveldup_ps(a), b, cross))
            }
            (DType::C128, Arith::Mul) => {
                let (a, b) = (cast(a), cast(b));
                let cross = _mm512_mul_pd(_mm512_unpackhi_pd(a, a), _mm512_permute_pd::<0x55>(b));
                cast(_mm512_fmaddsub_pd(_mm512_movedup_pd(a), b, cross))
            }
            (DType::F16, _) => {
                let (a, b): ([__m256i; 2], [__m256i; 2]) = (cast(a), cast(b));
                cast([halves(op, a[0], b[0]), halves(op, a[1], b[1])])
            }
            (DType::Bf16, _) => {
                // A bf16 is the top half of an f32, so even and odd words widen without a shuffle.
                let top = _mm512_set1_epi32(!0xffff);
                let even = brain(op, _mm512_slli_epi32::<16>(a), _mm512_slli_epi32::<16>(b));
                let odd = brain(op, _mm512_and_si512(a, top), _mm512_and_si512(b, top));
                _mm512_mask_mov_epi16(_mm512_srli_epi32::<16>(even), 0xaaaa_aaaa, odd)
            }
            _ => portable::apply::<T, _>(op, a, b),
        }
    }
}

#[inline(always)]
unsafe fn floats(op: Arith, a: __m512, b: __m512) -> __m512 {
    // The hardware's max and min give their second operand if either is NaN.
    let a_is_nan = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(a, a);
    match op {
        Arith::Add => _mm512_add_ps(a, b),
        Arith::Mul => _mm512_mul_ps(a, b),
        Arith::Max => _mm512_mask_max_ps(a, !a_is_nan, a, b),
        Arith::Min => _mm512_mask_min_ps(a, !a_is_nan, a, b),
    }
}

#[inline(always)]
unsafe fn halves(op: Arith, a: __m256i, b: __m256i) -> __m256i {
    _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats(op, _mm512_cvtph_ps(a), _mm512_cvtph_ps(b)))
}

/// `op` on widened bf16s, with the top half of each result rounded to nearest even. A NaN made
/// from bf16s has an empty low half, so rounding cannot carry it into infinity.
#[inline(always)]
unsafe fn brain(op: Arith, a: __m512i, b: __m512i) -> __m512i {
    rounded(cast(floats(op, cast(a), cast(b))))
}

#[inline(always)]
unsafe fn rounded(exact: __m512i) -> __m512i {
    let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(exact), _mm512_set1_epi32(1));
    _mm512_add_epi32(_mm512_add_epi32(exact, _mm512_set1_epi32(0x7fff)), odd)
}
