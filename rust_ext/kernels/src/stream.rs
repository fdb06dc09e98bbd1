//! The limit: a plain pass that reads and writes given amounts of memory and computes nothing.
//!
//! Which form is quickest depends on the processor and on the sizes, so callers try them all.

use crate::axes::LINE;
use crate::simd::{self, Isa, Job, prefetch};
use crate::{Level, Slots, threads};

/// Cached or streaming stores; with or without prefetching; in one piece or as two halves at once.
pub const VARIANTS: usize = 8;
/// As a float of any width this is a normal number, which cannot slow down a later reader.
pub const FILL: u8 = 0x3c;

/// Lines that the longest buffer moves in one turn.
const TURN: usize = 8;
/// A page ahead, where the hardware's own prefetchers do not go.
const LEAD: usize = 4096;

/// Reads every buffer but the last, while it fills the last with [`FILL`].
///
/// # Safety
/// Each of `buffers` is valid for its entry in `lengths`.
pub unsafe fn run(level: Level, buffers: Slots, lengths: &[usize], variant: usize) {
    let turns = lengths.iter().max().map_or(0, |bytes| bytes.div_ceil(TURN * LINE));
    if turns == 0 {
        return;
    }
    threads::for_ranges(turns, lengths.iter().sum(), |range| {
        let pieces = 1 + variant / 4;
        let mut streams = Vec::with_capacity(pieces * lengths.len());
        for piece in 0..pieces {
            let bounds = [piece, piece + 1].map(|p| range.start + range.len() * p / pieces);
            for (k, (&start, &length)) in { buffers }.0.iter().zip(lengths).enumerate() {
                let [at, end] =
                    bounds.map(|turn| (length as u128 * turn as u128 / turns as u128) as usize);
                let (at, end) = (start.wrapping_add(at), start.wrapping_add(end));
                streams.push(Stream {
                    at,
                    end,
                    goal: at,
                    step: length.div_ceil(turns),
                    writes: k + 1 == lengths.len(),
                });
            }
        }
        let turns = range.len().div_ceil(pieces);
        // SAFETY: the caller's promise; threads get separate parts.
        unsafe {
            level.run(Pass {
                streams,
                turns,
                past_cache: variant & 1 == 1,
                fetch: variant & 2 == 2,
            })
        };
    });
}

struct Stream {
    at: *mut u8,
    end: *mut u8,
    goal: *mut u8,
    step: usize,
    writes: bool,
}

struct Pass {
    streams: Vec<Stream>,
    turns: usize,
    past_cache: bool,
    fetch: bool,
}

impl Job for Pass {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Isa>(mut self) {
        // SAFETY: every access is between a stream's `at` and its `end`.
        unsafe {
            let fill = S::load([FILL; LINE].as_ptr());
            for stream in &mut self.streams {
                let head =
                    stream.at.align_offset(LINE).min(stream.end.offset_from_unsigned(stream.at));
                let body = stream.end.offset_from_unsigned(stream.at.add(head)) / LINE * LINE;
                let (first, last) = (stream.at.add(head), stream.at.add(head + body));
                if stream.writes {
                    stream.at.write_bytes(FILL, head);
                    last.write_bytes(FILL, stream.end.offset_from_unsigned(last));
                }
                (stream.at, stream.goal, stream.end) = (first, first, last);
            }
            for _ in 0..self.turns {
                for stream in &mut self.streams {
                    stream.goal = stream.goal.wrapping_add(stream.step).min(stream.end);
                    let (mut at, goal, writes) = (stream.at, stream.goal, stream.writes);
                    while at < goal {
                        if self.fetch && !(writes && self.past_cache) {
                            prefetch(at.wrapping_add(LEAD));
                        }
                        match (writes, self.past_cache) {
                            (true, true) => S::stream(at, fill),
                            (true, false) => S::store(at, fill),
                            (false, _) => _ = at.cast::<S::Line>().read_volatile(),
                        }
                        at = at.add(LINE);
                    }
                    stream.at = at;
                }
            }
        }
        simd::fence();
    }
}
