//! Moves short runs of elements with masked permutes, as from pixels to planes. It needs AVX-512.
//!
//! The box repeats along its longest axis. Each line that one repeat writes is a *strand*, whose
//! permutes stay in registers while it runs along that axis.

use smallvec::SmallVec;

use stridebench_kernels::axes::{Axis, LINE, arranged, offsets, points};
use stridebench_kernels::{Level, pack};

const TO: usize = 0;
const FROM: usize = 1;

/// An axis this short fills too little of a register transpose, or of a copied line.
const SHORT_AXIS: usize = 8;
/// The elements of one repeat at most, which bounds the time to plan it.
const ELEMENTS: usize = 512;
/// The source lines of a strand at most: each takes two of the seven mask registers.
const SOURCES: usize = 3;

pub struct Strand {
    to: isize,
    /// The 16-bit words of the destination's line that it writes.
    store: u32,
    sources: SmallVec<[Source; SOURCES]>,
    count: usize,
    steps: [isize; 2],
    /// Its share of the source lines to prefetch, so that the memory is busy during every strand.
    fetches: SmallVec<[isize; SOURCES]>,
}

/// Word `i` of the destination, where bit `i` of `store` is set, is word `words[i]` of the line at
/// `from`. `load` marks those words.
struct Source {
    from: isize,
    words: [u16; LINE / 2],
    load: u32,
    store: u32,
}

/// Copies a box from one layout to another.
pub enum Mover {
    General(pack::Mover),
    /// Strands, and the offsets at which they are repeated.
    Shuffle(Vec<Strand>, Vec<[isize; 2]>),
}

impl Mover {
    /// `axes` have the destination's stride, then the source's.
    pub fn new(axes: Vec<Axis>, size: usize, level: Level) -> Self {
        let axes = arranged(axes, |axis| axis.strides[TO]);
        match &axes[..] {
            [a, b] if level.shuffles_quickly() && a.extent.min(b.extent) <= SHORT_AXIS => {
                plan(size, &axes)
            }
            _ => Self::General(pack::Mover::new(axes, size, level)),
        }
    }

    /// # Safety
    /// As [`pack::Mover::run`].
    pub unsafe fn run(&self, to: *mut u8, from: *const u8, next: isize) {
        // SAFETY: the caller's promise. Strands are planned only for AVX-512.
        unsafe {
            match self {
                Self::General(mover) => mover.run(to, from, next),
                Self::Shuffle(strands, outer) => {
                    for offsets in outer {
                        let (to, from) = (to.offset(offsets[TO]), from.offset(offsets[FROM]));
                        strands.iter().for_each(|strand| strand.run(to, from, next));
                    }
                }
            }
        }
    }
}

fn pairs(axes: &[Axis]) -> Vec<[isize; 2]> {
    offsets(axes, TO).into_iter().zip(offsets(axes, FROM)).map(Into::into).collect()
}

fn plan(size: usize, axes: &[Axis]) -> Mover {
    let mut outer = axes.to_vec();
    let along = outer.remove((0..axes.len()).max_by_key(|&k| axes[k].extent).expect("it has axes"));
    // A repeat is as long as fills the destination's lines.
    let period = (LINE >> along.strides[TO].trailing_zeros().min(LINE.ilog2())).min(along.extent);
    // It takes in the axes that lie between the elements of that one.
    let mut inner = Vec::new();
    outer.retain(|axis| {
        let is_finer = |side: usize| axis.strides[side].abs() < along.strides[side].abs();
        let joins =
            (is_finer(TO) || is_finer(FROM)) && points(&inner) * axis.extent * period <= ELEMENTS;
        inner.extend(joins.then(|| axis.clone()));
        !joins
    });
    let mut strands: Vec<Strand> = Vec::new();
    let (whole, steps) =
        (along.extent / period, [TO, FROM].map(|side| along.strides[side] * period as isize));
    for (extent, count, first) in [(period, whole, 0), (along.extent % period, 1, whole as isize)] {
        if extent == 0 {
            continue;
        }
        let mut moves = pairs(&[&inner[..], &[along.with_extent(extent)]].concat());
        for (to, line) in windows(&mut moves, TO, size) {
            let mut sources = windows(line, FROM, size)
                .map(|(from, moves)| Source::new([to, from], moves, size))
                .peekable();
            while sources.peek().is_some() {
                let mut own: SmallVec<[_; SOURCES]> = sources.by_ref().take(SOURCES).collect();
                own.iter_mut().for_each(|source| source.from += first * steps[FROM]);

                let store = own.iter().fold(0, |all, source| all | source.store);
                strands.push(Strand {
                    to: to + first * steps[TO],
                    store,
                    sources: own,
                    count,
                    steps,
                    fetches: SmallVec::new(),
                });
            }
        }
    }
    let repeated = strands.iter().take_while(|strand| strand.count == whole).count();
    let starts =
        strands[..repeated].iter().flat_map(|strand| &strand.sources).map(|source| source.from);
    let mut lines: Vec<_> = starts.map(|from| from & -(LINE as isize)).collect();
    lines.sort_unstable();
    lines.dedup();
    lines.into_iter().enumerate().for_each(|(k, line)| strands[k % repeated].fetches.push(line));
    Mover::Shuffle(strands, pairs(&outer))
}

impl Source {
    fn new(start: [isize; 2], moves: &[[isize; 2]], size: usize) -> Self {
        let mut source = Self { from: start[FROM], words: [0; LINE / 2], load: 0, store: 0 };
        for (element, word) in moves.iter().flat_map(|m| (0..size / 2).map(move |w| (m, w))) {
            let [to, from] =
                [TO, FROM].map(|side| (element[side] - start[side]) as usize / 2 + word);
            source.words[to] = from as u16;
            source.store |= 1 << to;
            source.load |= 1 << from;
        }
        source
    }
}

/// Groups moves by the 64 bytes of `side` that they fall in, with the offset where those start.
fn windows(
    mut moves: &mut [[isize; 2]],
    side: usize,
    size: usize,
) -> impl Iterator<Item = (isize, &mut [[isize; 2]])> {
    moves.sort_unstable_by_key(|element| element[side]);
    std::iter::from_fn(move || {
        let start = moves.first()?[side];
        let count =
            moves.partition_point(|element| element[side] - start <= (LINE - size) as isize);
        Some((start, moves.split_off_mut(..count)?))
    })
}

impl Strand {
    /// # Safety
    /// As [`Mover::run`], and the processor has AVX-512.
    unsafe fn run(&self, to: *mut u8, from: *const u8, next: isize) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the caller's promise.
        unsafe {
            match self.sources.len() {
                1 => self.permute::<1>(to, from, next),
                2 => self.permute::<2>(to, from, next),
                _ => self.permute::<SOURCES>(to, from, next),
            }
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512bw")]
    unsafe fn permute<const N: usize>(&self, to: *mut u8, mut from: *const u8, next: isize) {
        use std::arch::x86_64::*;

        use stridebench_kernels::simd::prefetch;
        let sources: [_; N] = std::array::from_fn(|k| {
            let Source { from, ref words, load, store } = self.sources[k];
            // SAFETY: the words are a line.
            (from, unsafe { _mm512_loadu_si512(words.as_ptr().cast()) }, load, store)
        });
        let (mut to, &Self { store, steps, .. }) = (to.wrapping_offset(self.to), self);
        let fetches: [_; N] = std::array::from_fn(|k| next + self.fetches.get(k).unwrap_or(&0));
        let fetched = self.fetches.len();
        for _ in 0..self.count {
            let mut line = _mm512_setzero_si512();
            for k in 0..N {
                if k < fetched {
                    prefetch(from.wrapping_offset(fetches[k]));
                }
                let (offset, words, load, store) = sources[k];
                // SAFETY: the mask keeps to the source's elements.
                let source =
                    unsafe { _mm512_maskz_loadu_epi16(load, from.wrapping_offset(offset).cast()) };
                line = _mm512_mask_permutexvar_epi16(line, store, words, source);
            }
            // SAFETY: the mask keeps to the destination's elements.
            unsafe { _mm512_mask_storeu_epi16(to.cast(), store, line) };
            (to, from) = (to.wrapping_offset(steps[TO]), from.wrapping_offset(steps[FROM]));
        }
    }
}
