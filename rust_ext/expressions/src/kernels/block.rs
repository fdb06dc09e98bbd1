//! Runs a [`Chain`] with AVX-512.

#![allow(unsafe_op_in_unsafe_fn, reason = "every line is an intrinsic under `Kernel`'s contract")]

use std::arch::x86_64::*;
use std::mem::{MaybeUninit, transmute};

use stridebench_kernels::axes::LINE;
use stridebench_kernels::simd::{Isa, Set, prefetch};

use super::lanes::{LANES, keep_loop, load, store};
use super::map::{Primitive, unary};
use super::maths;
use crate::Op;
use crate::chain::{Binary, Chain, Code, Format, Link, PAIR_WORDS, PAIRS, Place};
use crate::step::{Detail, Frame, Kernel, Step};

type Block = [__m512; 2 * PAIRS];

/// A block of `$value` for each vector `$k`.
macro_rules! each {
    ($k:ident => $value:expr) => { each!($k, $value, 0 1 2 3 4 5 6 7) };
    ($k:ident, $value:expr, $($number:literal)*) => { [$({ let $k: usize = $number; $value }),*] };
}

/// Where a block starts, and which words of each pair the tile has unless it has all.
struct Spot<'a> {
    frame: &'a Frame,
    row: isize,
    word: isize,
    is_whole: bool,
    masks: &'a [u32; PAIRS],
}

pub struct Blocks;

impl Kernel for Blocks {
    #[inline(always)]
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame) {
        let Detail::Chain(chain) = &step.detail else { unreachable!("the step is a chain") };
        if const { matches!(S::SET, Set::Avx512) } {
            walk::<S>(chain, frame.extents(step.span), frame);
        }
    }
}

#[inline(always)]
unsafe fn walk<S: Isa>(chain: &Chain, (rows, columns): (usize, usize), frame: &Frame) {
    let (links, words) = (&chain.links[..], columns * chain.words);
    let (height, width) =
        if chain.goes_down { (PAIRS, PAIR_WORDS) } else { (1, PAIRS * PAIR_WORDS) };
    let target = links.last().filter(|link| link.streams && frame.streams && !chain.goes_down);
    let mut masks = [0; PAIRS];
    for row in (0..rows).step_by(height) {
        // A short first block brings a streamed row to the start of a line.
        let head = target.map_or(0, |link| {
            let view = &link.operand.view;
            let bytes = frame
                .address(view)
                .wrapping_offset(row as isize * view.pitch)
                .addr()
                .wrapping_neg()
                % LINE;
            (bytes >> view.step.ilog2()) & chain.words.wrapping_neg()
        });
        let (mut done, mut wanted) = (0, if head > 0 { head } else { width });
        while done < words {
            let count = wanted.min(words - done);
            let is_whole = count == width && row + height <= rows;
            if !is_whole {
                for (k, mask) in masks.iter_mut().enumerate() {
                    let own = if chain.goes_down {
                        count * usize::from(row + k < rows)
                    } else {
                        count.saturating_sub(k * PAIR_WORDS)
                    };
                    *mask = _bzhi_u32(!0, own as u32);
                }
            }
            let spot =
                Spot { frame, row: row as isize, word: done as isize, is_whole, masks: &masks };
            let mut block = [_mm512_setzero_ps(); 2 * PAIRS];
            for link in links {
                block = follow::<S>(link, block, &spot);
            }
            (done, wanted) = (done + count, width);
        }
    }
}

#[inline(always)]
unsafe fn follow<S: Isa>(link: &Link, x: Block, spot: &Spot) -> Block {
    macro_rules! arithmetic {
        ($op:expr, $y:ident, $to:ident, $from:ident, $add:ident $sub:ident $mul:ident $div:ident $max:ident $min:ident $compare:ident) => {{
            let (a, b) = (each!(k => $to(x[k])), each!(k => $to($y[k])));
            // The hardware's max and min give their second operand if either is NaN.
            let result = match $op {
                Binary::Add => each!(k => $add(a[k], b[k])),
                Binary::Sub => each!(k => $sub(a[k], b[k])),
                Binary::SubFrom => each!(k => $sub(b[k], a[k])),
                Binary::Mul => each!(k => $mul(a[k], b[k])),
                Binary::Div => each!(k => $div(a[k], b[k])),
                Binary::DivInto => each!(k => $div(b[k], a[k])),
                Binary::Maximum => each!(k => $max(a[k], $compare::<_CMP_ORD_Q>(a[k], a[k]), a[k], b[k])),
                Binary::Minimum => each!(k => $min(a[k], $compare::<_CMP_ORD_Q>(a[k], a[k]), a[k], b[k])),
                Binary::Take => b,
                Binary::TakeIf | Binary::TakeUnless => return spot.choose(link, x, $y),
            };
            each!(k => $from(result[k]))
        }};
    }
    use std::convert::identity as same;
    match link.code {
        Code::Single(op) => {
            let y = spot.read(link, x);
            arithmetic!(op, y, same, same, _mm512_add_ps _mm512_sub_ps _mm512_mul_ps _mm512_div_ps
                _mm512_mask_max_ps _mm512_mask_min_ps _mm512_cmp_ps_mask)
        }
        Code::Double(op) => {
            let y = spot.read(link, x);
            arithmetic!(op, y, _mm512_castps_pd, _mm512_castpd_ps, _mm512_add_pd _mm512_sub_pd
                _mm512_mul_pd _mm512_div_pd _mm512_mask_max_pd _mm512_mask_min_pd _mm512_cmp_pd_mask)
        }
        Code::RoundBf16 => each!(k => _mm512_castsi512_ps(nearest_bf16::<true>(x[k]))),
        Code::RoundF16 => each!(k => _mm512_cvtph_ps(nearest_f16(x[k]))),
        Code::Unary(Op::Neg) => each!(k => _mm512_xor_ps(x[k], _mm512_set1_ps(-0.0))),
        Code::Unary(Op::Abs) => each!(k => _mm512_abs_ps(x[k])),
        Code::Unary(Op::Sqrt) => each!(k => _mm512_sqrt_ps(x[k])),
        Code::Unary(Op::Exp) => applied::<S, maths::Exp<f32>>(x),
        Code::Unary(Op::Tanh) => applied::<S, maths::Tanh<f32>>(x),
        Code::Unary(Op::Sigmoid) => applied::<S, maths::Sigmoid<f32>>(x),
        Code::Unary(Op::Silu) => applied::<S, maths::Silu<f32>>(x),
        Code::Unary(_) => applied::<S, maths::Gelu<f32>>(x),
        Code::Store => {
            spot.write(link, x);
            x
        }
    }
}

/// A long primitive is a loop, which keeps the code small.
#[inline(always)]
unsafe fn applied<S: Isa, P: Primitive<In = f32, Third = (), Out = f32>>(block: Block) -> Block {
    // Volatile copies keep the compiler from moving the block itself into this memory.
    let mut memory = MaybeUninit::<Block>::uninit();
    let vectors = memory.as_mut_ptr().cast::<__m512>();
    each!(k => vectors.add(k).write_volatile(block[k]));
    for k in 0..std::hint::black_box(block.len()) {
        keep_loop();
        store(vectors.add(k).cast(), unary::<S, P>(load(vectors.add(k).cast())));
    }
    each!(k => vectors.add(k).read_volatile())
}

/// The top half of each word is `x` rounded to nearest even. If `CLEARS`, the other half is zero.
#[inline(always)]
unsafe fn nearest_bf16<const CLEARS: bool>(x: __m512) -> __m512i {
    let (bits, word) = (_mm512_castps_si512(x), _mm512_set1_epi32);
    let (is_odd, is_number) =
        (_mm512_test_epi32_mask(bits, word(0x1_0000)), _mm512_cmp_ps_mask::<_CMP_ORD_Q>(x, x));
    let raised =
        _mm512_mask_add_epi32(_mm512_add_epi32(bits, word(0x7fff)), is_odd, bits, word(0x8000));
    _mm512_mask_and_epi32(
        word(0x7fc0_0000),
        is_number,
        raised,
        word(if CLEARS { !0xffff } else { !0 }),
    )
}

#[inline(always)]
unsafe fn nearest_f16(x: __m512) -> __m256i {
    _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x)
}

/// A permutation of 16-bit halves that takes half `i` from `first + i * step / 2`.
const fn halves(first: u16, step: u16) -> __m512i {
    let (mut halves, mut k) = ([0u16; 2 * LANES], 0);
    while k < halves.len() {
        halves[k] = first + k as u16 * step / 2;
        k += 1;
    }
    // SAFETY: both are 64 plain bytes.
    unsafe { transmute(halves) }
}

impl Spot<'_> {
    #[inline(always)]
    unsafe fn address(&self, Place { view, .. }: &Place) -> *mut u8 {
        self.frame.address(view).wrapping_offset(self.row * view.pitch + self.word * view.step)
    }

    /// The words that the tile has of the `k`th vector.
    #[inline(always)]
    fn mask(&self, k: usize) -> u16 {
        (self.pair_mask(k / 2) >> (k % 2 * LANES)) as u16
    }

    #[inline(always)]
    fn pair_mask(&self, pair: usize) -> u32 {
        // SAFETY: it is a reference. Or else every mask is made ready for every block, whole or not.
        unsafe { std::ptr::read_volatile(&self.masks[pair]) }
    }

    /// Starts to load the same block of the next tile. `second` is where each pair's other line is.
    #[inline(always)]
    unsafe fn fetch(&self, place: &Place, start: *const u8, second: isize) {
        let ahead = self.frame.next.at(place.view.entry) - self.frame.tile.at(place.view.entry);
        for k in 0..PAIRS as isize {
            prefetch(start.wrapping_offset(ahead + k * place.leap));
            if second != 0 {
                prefetch(start.wrapping_offset(ahead + k * place.leap + second));
            }
        }
    }

    #[inline(always)]
    unsafe fn read(&self, link: &Link, own: Block) -> Block {
        let (place, start) = (&link.operand, self.address(&link.operand));
        macro_rules! at {
            ($k:expr, $near:expr) => {
                start.wrapping_offset($k as isize / 2 * place.leap + $k as isize % 2 * $near).cast()
            };
        }
        match link.format {
            Format::Own => own,
            Format::Splat if self.is_whole => each!(k => _mm512_loadu_ps(at!(k, 0))),
            Format::Splat => each!(k => _mm512_maskz_loadu_ps(self.mask(k & !1), at!(k, 0))),
            Format::Words => {
                if link.fetches {
                    self.fetch(place, start, 64);
                }
                match self.is_whole {
                    true => each!(k => _mm512_loadu_ps(at!(k, 64))),
                    false => each!(k => _mm512_maskz_loadu_ps(self.mask(k), at!(k, 64))),
                }
            }
            Format::Backwards => {
                if link.fetches {
                    self.fetch(place, start, -64);
                }
                let order = _mm512_set_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
                each!(k => {
                    let (last, mask): (*mut f32, _) = (at!(k, -64), if self.is_whole { !0 } else { self.mask(k).reverse_bits() });
                    _mm512_permutexvar_ps(order, _mm512_maskz_loadu_ps(mask, last.wrapping_sub(LANES - 1)))
                })
            }
            Format::Bf16 | Format::F16 => {
                if link.fetches {
                    self.fetch(place, start, 0);
                }
                let pairs = match self.is_whole {
                    true => each!(k => _mm512_loadu_si512(at!(k, 0))),
                    false => each!(k => _mm512_maskz_loadu_epi16(self.pair_mask(k / 2), at!(k, 0))),
                };
                if link.format == Format::F16 {
                    return each!(k => _mm512_cvtph_ps(transmute::<__m512i, [__m256i; 2]>(pairs[k])[k % 2]));
                }
                let orders = const { [halves(0, 1), halves(16, 1)] };
                each!(k => _mm512_castsi512_ps(_mm512_maskz_permutexvar_epi16(0xaaaa_aaaa, orders[k % 2], pairs[k])))
            }
        }
    }

    #[inline(always)]
    unsafe fn choose(&self, link: &Link, x: Block, y: Block) -> Block {
        let (place, start) = (&link.condition, self.address(&link.condition));
        let wanted = _mm512_set1_epi32((link.code == Code::Single(Binary::TakeIf)).into());
        each!(k => {
            let at = start.wrapping_offset(k as isize / 2 * place.leap + k as isize % 2 * 16 * place.view.step);
            let truth = _mm512_maskz_loadu_epi32(if self.is_whole { !0 } else { self.mask(k) }, at.cast());
            _mm512_mask_mov_ps(x[k], _mm512_cmpeq_epi32_mask(truth, wanted), y[k])
        })
    }

    #[inline(always)]
    unsafe fn write(&self, link: &Link, x: Block) {
        let (start, leap) = (self.address(&link.operand), link.operand.leap);
        let is_aligned = (start.addr() | leap as usize).is_multiple_of(LINE);
        let streams = link.streams && self.frame.streams && self.is_whole && is_aligned;
        if link.fetches && !streams {
            self.fetch(&link.operand, start, if link.format == Format::Words { 64 } else { 0 });
        }
        if link.format == Format::Words {
            let at = each!(k => start.wrapping_offset(k as isize / 2 * leap + k as isize % 2 * 64).cast());
            match (streams, self.is_whole) {
                (true, _) => each!(k => _mm512_stream_ps(at[k], x[k])),
                (_, true) => each!(k => _mm512_storeu_ps(at[k], x[k])),
                _ => each!(k => _mm512_mask_storeu_ps(at[k], self.mask(k), x[k])),
            };
            return;
        }
        let pairs: [__m512i; PAIRS] = if link.format == Format::F16 {
            transmute::<[__m256i; 2 * PAIRS], [__m512i; PAIRS]>(each!(k => nearest_f16(x[k])))
        } else {
            let words = each!(k => nearest_bf16::<false>(x[k]));
            each!(k, _mm512_permutex2var_epi16(words[2 * k], const { halves(1, 4) }, words[2 * k + 1]), 0 1 2 3)
        };
        let at: [*mut u8; PAIRS] = each!(k, start.wrapping_offset(k as isize * leap), 0 1 2 3);
        match (streams, self.is_whole) {
            (true, _) => each!(k, _mm512_stream_si512(at[k].cast(), pairs[k]), 0 1 2 3),
            (_, true) => each!(k, _mm512_storeu_si512(at[k].cast(), pairs[k]), 0 1 2 3),
            _ => {
                each!(k, _mm512_mask_storeu_epi16(at[k].cast(), self.pair_mask(k), pairs[k]), 0 1 2 3)
            }
        };
    }
}
