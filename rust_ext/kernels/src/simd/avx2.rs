//! One line in two registers. The arithmetic follows the AVX-512 version, which explains it.

#![allow(unsafe_op_in_unsafe_fn, reason = "every line is an intrinsic under `Isa`'s contract")]

use std::arch::x86_64::*;
use std::ops::Range;

use super::{Isa, Job, cast, portable};
use crate::DType;
use crate::axes::LINE;
use crate::element::{Arith, Element};

pub fn detected() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
        && is_x86_feature_detected!("bmi2")
}

#[target_feature(enable = "avx2,fma,f16c,bmi2")]
pub unsafe fn enter<J: Job>(job: J) -> J::Output {
    job.run::<Avx2>()
}

struct Avx2;

type Line = [__m256i; 2];

/// All ones in the first `bytes` bytes.
#[inline(always)]
unsafe fn first(bytes: usize) -> Line {
    static EDGE: [[u8; LINE]; 2] = [[0xff; LINE], [0; LINE]];
    Avx2::load(EDGE.as_ptr().cast::<u8>().add(LINE - bytes))
}

/// The mask of `part`, unless it splits one of the 32-bit lanes that masked moves work on.
#[inline(always)]
unsafe fn mask(part: &Range<usize>) -> Option<Line> {
    let (skip, keep) = (first(part.start), first(part.end));
    let mask = [_mm256_andnot_si256(skip[0], keep[0]), _mm256_andnot_si256(skip[1], keep[1])];
    (part.start | part.end).is_multiple_of(4).then_some(mask)
}

impl Isa for Avx2 {
    const SET: super::Set = super::Set::Avx2;
    type Line = Line;

    #[inline(always)]
    unsafe fn stream(to: *mut u8, line: Line) {
        _mm256_stream_si256(to.cast(), line[0]);
        _mm256_stream_si256(to.add(32).cast(), line[1]);
    }

    #[inline(always)]
    unsafe fn load_part(from: *const u8, part: Range<usize>) -> Line {
        let Some([low, high]) = mask(&part) else { return portable::load_part(from, part) };
        let upper = from.wrapping_add(32);
        [_mm256_maskload_epi32(from.cast(), low), _mm256_maskload_epi32(upper.cast(), high)]
    }

    #[inline(always)]
    unsafe fn store_part(to: *mut u8, line: Line, part: Range<usize>) {
        let Some([low, high]) = mask(&part) else { return portable::store_part(to, line, part) };
        _mm256_maskstore_epi32(to.cast(), low, line[0]);
        _mm256_maskstore_epi32(to.wrapping_add(32).cast(), high, line[1]);
    }

    #[inline(always)]
    unsafe fn splice(low: Line, high: Line, at: usize) -> Line {
        let mask = first(at);
        [_mm256_blendv_epi8(high[0], low[0], mask[0]), _mm256_blendv_epi8(high[1], low[1], mask[1])]
    }

    #[inline(always)]
    unsafe fn interleave<const UNIT: usize>(a: Line, b: Line) -> [Line; 2] {
        let (front, back) = (unpack::<UNIT>(a[0], b[0]), unpack::<UNIT>(a[1], b[1]));
        [[front[0], back[0]], [front[1], back[1]]]
    }

    #[inline(always)]
    unsafe fn transpose_quarters([a, b, c, d]: [Line; 4]) -> [Line; 4] {
        let (ab, cd) = ([swap(a[0], b[0]), swap(a[1], b[1])], [swap(c[0], d[0]), swap(c[1], d[1])]);
        [[ab[0][0], cd[0][0]], [ab[0][1], cd[0][1]], [ab[1][0], cd[1][0]], [ab[1][1], cd[1][1]]]
    }

    #[inline(always)]
    unsafe fn widen<T: Element>(from: *const u8) -> Line {
        let (low, high) = (_mm_loadu_si128(from.cast()), _mm_loadu_si128(from.add(16).cast()));
        match T::DTYPE {
            DType::F16 => cast([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)]),
            _ => [
                _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(low)),
                _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(high)),
            ],
        }
    }

    #[inline(always)]
    unsafe fn narrow<T: Element>(to: *mut u8, [low, high]: Line) {
        if T::DTYPE == DType::F16 {
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(low)));
            let high = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(high));
            return _mm_storeu_si128(to.add(16).cast(), high);
        }
        let (low, high) =
            (_mm256_srli_epi32::<16>(rounded(low)), _mm256_srli_epi32::<16>(rounded(high)));
        let packed = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi32(low, high));
        _mm256_storeu_si256(to.cast(), packed);
    }

    #[inline(always)]
    unsafe fn apply<T: Element>(op: Arith, a: Line, b: Line) -> Line {
        [apply::<T>(op, a[0], b[0]), apply::<T>(op, a[1], b[1])]
    }
}

#[inline(always)]
unsafe fn unpack<const UNIT: usize>(a: __m256i, b: __m256i) -> [__m256i; 2] {
    match UNIT {
        2 => [_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)],
        4 => [_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)],
        _ => [_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)],
    }
}

/// Transposes two registers as a 2x2 matrix of 16-byte elements.
#[inline(always)]
unsafe fn swap(a: __m256i, b: __m256i) -> [__m256i; 2] {
    [_mm256_permute2x128_si256::<0x20>(a, b), _mm256_permute2x128_si256::<0x31>(a, b)]
}

#[inline(always)]
unsafe fn apply<T: Element>(op: Arith, a: __m256i, b: __m256i) -> __m256i {
    match (T::DTYPE, op) {
        (DType::F32, _) | (DType::C64, Arith::Add) => cast(floats(op, cast(a), cast(b))),
        (DType::F64 | DType::C128, Arith::Add) => cast(_mm256_add_pd(cast(a), cast(b))),
        (DType::F64, Arith::Mul) => cast(_mm256_mul_pd(cast(a), cast(b))),
        (DType::I32, Arith::Add) => _mm256_add_epi32(a, b),
        (DType::I32, Arith::Mul) => _mm256_mullo_epi32(a, b),
        (DType::I64, Arith::Add) => _mm256_add_epi64(a, b),
        (DType::C64, Arith::Mul) => {
            let (a, b) = (cast(a), cast(b));
            let cross = _mm256_mul_ps(_mm256_movehdup_ps(a), _mm256_permute_ps::<0xb1>(b));
            cast(_mm256_fmaddsub_ps(_mm256_moveldup_ps(a), b, cross))
        }
        (DType::C128, Arith::Mul) => {
            let (a, b) = (cast(a), cast(b));
            let cross = _mm256_mul_pd(_mm256_unpackhi_pd(a, a), _mm256_permute_pd::<0x5>(b));
            cast(_mm256_fmaddsub_pd(_mm256_movedup_pd(a), b, cross))
        }
        (DType::F16, _) => {
            let (a, b): ([__m128i; 2], [__m128i; 2]) = (cast(a), cast(b));
            cast([halves(op, a[0], b[0]), halves(op, a[1], b[1])])
        }
        (DType::Bf16, _) => {
            let top = _mm256_set1_epi32(!0xffff);
            let even = brain(op, _mm256_slli_epi32::<16>(a), _mm256_slli_epi32::<16>(b));
            let odd = brain(op, _mm256_and_si256(a, top), _mm256_and_si256(b, top));
            _mm256_blend_epi16::<0xaa>(_mm256_srli_epi32::<16>(even), odd)
        }
        _ => portable::apply::<T, _>(op, a, b),
    }
}

#[inline(always)]
unsafe fn floats(op: Arith, a: __m256, b: __m256) -> __m256 {
    let a_is_nan = _mm256_cmp_ps::<_CMP_UNORD_Q>(a, a);
    match op {
        Arith::Add => _mm256_add_ps(a, b),
        Arith::Mul => _mm256_mul_ps(a, b),
        Arith::Max => _mm256_blendv_ps(_mm256_max_ps(a, b), a, a_is_nan),
        Arith::Min => _mm256_blendv_ps(_mm256_min_ps(a, b), a, a_is_nan),
    }
}

#[inline(always)]
unsafe fn halves(op: Arith, a: __m128i, b: __m128i) -> __m128i {
    _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats(op, _mm256_cvtph_ps(a), _mm256_cvtph_ps(b)))
}

#[inline(always)]
unsafe fn brain(op: Arith, a: __m256i, b: __m256i) -> __m256i {
    rounded(cast(floats(op, cast(a), cast(b))))
}

#[inline(always)]
unsafe fn rounded(exact: __m256i) -> __m256i {
    let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(exact), _mm256_set1_epi32(1));
    _mm256_add_epi32(_mm256_add_epi32(exact, _mm256_set1_epi32(0x7fff)), odd)
}
