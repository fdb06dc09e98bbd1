//! Shares batches among threads, so that no two of them write the same element.

use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use smallvec::SmallVec;

use super::batches::{Batches, Queue};
use super::index::first_error;
use crate::scratch::with_scratch;
use crate::simd::{Isa, Job, prefetch_range};
use crate::{IndexError, Level, Slots, threads};

/// The fewest batches, and about how many rows in all for each thread, that show how updates spread.
const SAMPLES: usize = 4;
const SAMPLED_ROWS: usize = 24;
/// Fewer threads get the sample of this many, which is still under a microsecond's worth.
const SAMPLED_THREADS: usize = 16;
/// With fewer rows than this for each thread, a sample would miss that one has twice its due.
const FEWEST_HITS: usize = 12;
/// Hashing by this deals neighbouring pieces out evenly, whatever the indices' pattern.
const FIBONACCI: u32 = 0x9e37_79b9;
/// Words of 64 rows, for which threads first sort out whose each row is. Otherwise each reads all
/// the indices, at 0.9 ns apiece on a Xeon, which for fewer is quicker than a second hand-over.
/// More would take over 1 MB of marks a thread.
const ROUTED_WORDS: Range<usize> = 1 << 7..1 << 17;
/// With fewer threads that is no gain: it cost two Zen 5 cores a third more, and saved eight Xeon
/// cores a twentieth.
const ROUTED_THREADS: usize = 8;
/// The first of a thread's marks, which it fetches together from the cores that wrote them.
const FETCHED_MARKS: usize = 4 << 10;

/// How a target may be dealt out among threads.
#[derive(Clone, Copy)]
pub struct Pieces {
    /// The log2 of a piece's bytes.
    pub bits: u32,
    /// The bytes from the target's first element to the end of its last.
    pub span: usize,
    pub fresh: Option<Fresh>,
}

/// A target that an earlier pass has just written, each thread one stretch of it.
#[derive(Clone, Copy)]
pub struct Fresh {
    /// From this many threads on, each one's stretch is still in its L2 cache.
    pub threads: usize,
    /// What it costs to write it from other cores, as a multiple of the pass's own work.
    pub moving: f32,
}

impl Batches {
    /// Has threads `walk` whole groups. If those are too few and there are `pieces`, each instead
    /// walks all the batches for its own pieces of the target.
    ///
    /// Before any walk, either `check` has passed or every index was found to be in range.
    ///
    /// # Safety
    /// The index tensors are valid.
    pub unsafe fn share_out(
        &self,
        (slots, level): (Slots, Level),
        traffic: usize,
        pieces: Option<Pieces>,
        check: &dyn Fn() -> Result<(), IndexError>,
        walk: impl Fn(Range<usize>, Option<Share>, &mut Queue) -> Result<(), IndexError> + Sync,
    ) -> Result<(), IndexError> {
        let (batches, width) = (self.count(), threads::width(traffic));
        if width == 1 {
            check()?;
            return with_queue(|queue| walk(0..batches, None, queue));
        }
        let groups = batches / self.group;
        // Whole groups are the cheaper way to share, if no thread gets a fifth more than its due.
        let uneven = groups.div_ceil(width) * width * 5 > groups * 6;
        let Some(pieces) = pieces.filter(|_| uneven) else {
            check()?;
            return first_error(|report| {
                threads::for_ranges(groups, traffic, |range| {
                    let batches = range.start * self.group..range.end * self.group;
                    report(with_queue(|queue| walk(batches, None, queue)));
                });
            });
        };
        // One stretch each is how copies and PyTorch's ops split a tensor, so it may be cached there.
        let in_order = (1_u64 << 32).div_ceil(pieces.span.div_ceil(1 << pieces.bits) as u64) as u32;
        // SAFETY: the caller's promise.
        let even = unsafe { self.suits_stretches(slots, pieces, width)? };
        let factor = if even { in_order } else { FIBONACCI };
        let deal = Deal { piece_bits: pieces.bits, factor, width };
        let words = batches * self.words();
        let marks = if width >= ROUTED_THREADS && ROUTED_WORDS.contains(&words) {
            // SAFETY: the caller's promise.
            unsafe { self.route(slots, level, deal)? }
        } else {
            check()?;
            Vec::new()
        };
        first_error(|report| {
            threads::for_each(width, &|number| {
                let share = deal.share(number, marks.chunks(words).nth(number));
                if let Some(own) = share.marks {
                    prefetch_range(own.as_ptr().cast(), size_of_val(own).min(FETCHED_MARKS));
                }
                report(with_queue(|queue| walk(0..batches, Some(share), queue)));
            });
        })
    }

    /// Whether a sample of the rows loads `width` equal stretches of the target evenly enough.
    unsafe fn suits_stretches(
        &self,
        slots: Slots,
        pieces: Pieces,
        width: usize,
    ) -> Result<bool, IndexError> {
        let (batches, mut hits) = (self.count(), SmallVec::<[usize; 64]>::from_elem(0, width));
        let wanted = SAMPLED_ROWS * width.max(SAMPLED_THREADS);
        let samples = wanted.div_ceil(self.most_rows()).max(SAMPLES).min(batches);
        let (hits, scale) = (&mut hits[..], width as f32 / pieces.span as f32);
        with_queue(|queue| {
            for sample in 0..samples {
                let batch = batches * (2 * sample + 1) / (2 * samples);
                let rows = self.rows_of(batch);
                let step = (rows * samples / wanted).max(1);
                let offsets = &mut queue[0][..rows.div_ceil(step)];
                // SAFETY: the caller's promise, and there are only as many offsets as such rows.
                unsafe { self.locate(slots, batch, 0, (0..).map(|at| at * step), offsets)? };
                for &offset in &*offsets {
                    hits[((offset as f32 * scale) as i32 as usize).min(width - 1)] += 1;
                }
            }
            Ok(())
        })?;
        let due = hits.iter().sum::<usize>() as f32 / width as f32;
        // Chance alone seldom adds more than three standard deviations.
        let chance = if due >= FEWEST_HITS as f32 { 3. * due.sqrt() } else { 0. };
        let saved = pieces.fresh.filter(|fresh| width >= fresh.threads).map_or(0., |f| f.moving);
        Ok(hits.iter().all(|&count| count as f32 <= due * (1. + saved) + chance))
    }

    /// For each thread in turn, a bit for each row of each batch, set if that row is its own.
    unsafe fn route(&self, slots: Slots, level: Level, deal: Deal) -> Result<Vec<u64>, IndexError> {
        let length = deal.width * self.count() * self.words();
        // Not zeroed: one thread would have to fetch all its lines from the others.
        let mut marks = Vec::with_capacity(length);
        let start = AtomicPtr::new(marks.as_mut_ptr());
        first_error(|report| {
            threads::for_jobs(self.count(), deal.width, 1, |range| {
                let marks = start.load(Relaxed);
                report(with_queue(|queue| {
                    // SAFETY: the caller's promise, and no other thread has these batches' words.
                    unsafe { level.run(Route { batches: self, slots, deal, range, marks, queue }) }
                }));
            });
        })?;
        // SAFETY: with no error, every thread's words were written for every batch.
        unsafe { marks.set_len(length) };
        Ok(marks)
    }
}

fn with_queue<R>(body: impl FnOnce(&mut Queue) -> R) -> R {
    // SAFETY: scratch memory is initialised and aligned.
    with_scratch(size_of::<Queue>(), |at| body(unsafe { &mut *at.cast() }))
}

struct Route<'a> {
    batches: &'a Batches,
    slots: Slots<'a>,
    deal: Deal,
    range: Range<usize>,
    marks: *mut u64,
    queue: &'a mut Queue,
}

impl Job for Route<'_> {
    type Output = Result<(), IndexError>;

    #[inline(always)]
    unsafe fn run<S: Isa>(self) -> Self::Output {
        let (words, count) = (self.batches.words(), self.batches.count());
        let mut own = SmallVec::<[u64; 64]>::from_elem(0, self.deal.width);
        let own = &mut own[..];
        for batch in self.range {
            // SAFETY: the caller's promise.
            let rows = unsafe { self.batches.enqueue(self.slots, batch, None, self.queue, 0)? };
            let mut chunks = self.queue[0][..rows].chunks(64);
            for word in batch * words..(batch + 1) * words {
                for (bit, &offset) in chunks.next().unwrap_or_default().iter().enumerate() {
                    own[self.deal.owner(offset)] |= 1 << bit;
                }
                for (owner, bits) in own.iter_mut().enumerate() {
                    // SAFETY: each owner has `count * words` of the marks.
                    unsafe { self.marks.add(owner * count * words + word).write(*bits) };
                    *bits = 0;
                }
            }
        }
        Ok(())
    }
}

/// Gives each piece of the target to one of two or more threads, by equal ranges of its hash.
#[derive(Clone, Copy)]
struct Deal {
    piece_bits: u32,
    /// A piece's number times this is its hash.
    factor: u32,
    width: usize,
}

impl Deal {
    #[inline(always)]
    fn hash(self, offset: isize) -> u32 {
        ((offset >> self.piece_bits) as u32).wrapping_mul(self.factor)
    }

    #[inline(always)]
    fn owner(self, offset: isize) -> usize {
        ((u64::from(self.hash(offset)) * self.width as u64) >> 32) as usize
    }

    /// The pieces whose [`Self::owner`] is `number`.
    fn share(self, number: usize, marks: Option<&[u64]>) -> Share<'_> {
        let [first, end] =
            [number, number + 1].map(|n| ((n as u64) << 32).div_ceil(self.width as u64));
        Share { deal: self, first: first as u32, count: (end - first) as u32, marks }
    }
}

/// Some pieces of the target. Whoever has them walks every batch, and runs the rows that land there.
#[derive(Clone, Copy)]
pub struct Share<'a> {
    deal: Deal,
    /// The hashes of its pieces: this many, from `first` on.
    first: u32,
    count: u32,
    /// Those rows, if they were sorted out beforehand: [`Batches::words`] for each batch.
    pub marks: Option<&'a [u64]>,
}

impl Share<'_> {
    /// A bit for each of up to 64 offsets that is in the share.
    #[inline(always)]
    pub fn owned(self, offsets: &[isize]) -> u64 {
        let mut bits = 0;
        for (bit, &offset) in offsets.iter().enumerate() {
            bits |= u64::from(self.deal.hash(offset).wrapping_sub(self.first) < self.count) << bit;
        }
        bits
    }
}
