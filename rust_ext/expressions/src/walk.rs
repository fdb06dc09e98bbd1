//! Runs a plan's steps tile by tile, and shares the tiles among threads.

use std::cell::Cell;
use std::ops::Range;
use std::slice::from_raw_parts_mut;

use stridebench_kernels::axes::LINE;
use stridebench_kernels::index::first_error;
use stridebench_kernels::scratch::with_scratch;
use stridebench_kernels::{IndexError, Machine, Origin, Slots, simd, threads};

use crate::compile::{Code, Stage, compile};
use crate::loops::{Loops, Segments, Starts};
use crate::nest::{Nest, ROW};
use crate::step::{COUNT, Frame, LEFT, PARTIALS, SCRATCH, STRIDED, Step, Tile};
use crate::{Error, Pass};

/// With fewer groups than this, long rows are cut into chunks, so that threads get even shares.
const JOBS: usize = 64;
/// A chunk has at least this many tiles, and this many points for each of its results.
const CHUNK_TILES: usize = 4;
const CHUNK_DEPTH: usize = 64;
/// One thread merges what all the others wrote, so with this many jobs chunks are at least this deep.
const FEW_JOBS: usize = 16;
const AMPLE_DEPTH: usize = 256;

pub struct Plan {
    code: Code,
    origins: Vec<Origin>,
    /// The cursor of the first tile, with no addresses yet.
    start: Vec<isize>,
    extents: [usize; 2],
    inner_rows: usize,
    groups: Loops,
    sweep: Loops,
    segments: Option<Segments>,
    /// The jobs that share each group's sweep.
    chunks: usize,
    /// Whether the target is stored past the cache by one thread, and by several.
    streams: [bool; 2],
}

impl Plan {
    pub fn new(pass: &Pass, machine: &Machine) -> Self {
        let nest = Nest::new(pass, machine);
        let counters = STRIDED + nest.columns.strides.len();
        let length = counters + nest.groups.len() + nest.sweep.len();
        let groups = Loops::new(&nest.groups, counters, length);
        let sweep = Loops::new(&nest.sweep, counters + nest.groups.len(), length);
        let (extents, count) = (nest.extents(), pass.reduced.iter().map(|&k| pass.plain.shape[k]));
        let mut start = vec![0; length];
        start[COUNT] = count.product::<usize>() as isize;
        (0..2).for_each(|side| start[LEFT[side]] = nest.whole[side] as isize);

        let segments = Starts::of(pass).map(|starts| {
            let side = usize::from(nest.reduced != ROW);
            let axis = if side == 0 { &nest.rows[0] } else { &nest.columns };
            Segments {
                starts,
                entries: axis.with_extent(nest.whole[side]),
                side,
                block: axis.extent,
                entry: counters - nest.tracked.len(),
            }
        });
        let most = (sweep.len() / CHUNK_TILES).min(start[COUNT] as usize / CHUNK_DEPTH);
        let most =
            most.min(FEW_JOBS.div_ceil(groups.len()).max(start[COUNT] as usize / AMPLE_DEPTH));
        let chunks = if segments.is_some() { 1 } else { (JOBS / groups.len()).min(most).max(1) };
        let code = compile(pass, &nest, chunks, machine);
        let own = pass.plain.accesses().map(|a| Origin::new(a.slot, a.offset, a.dtype));
        let indices = pass.lookups().map(|(_, l)| Origin::new(l.slot, l.offset, l.dtype));
        let footprint = nest.footprints.iter().sum();
        Self {
            streams: [code.streams, code.streams && machine.outgrows_caches(footprint)],
            code,
            origins: own.chain(indices).collect(),
            start,
            extents,
            inner_rows: nest.inner_rows(),
            groups,
            sweep,
            segments,
            chunks,
        }
    }

    /// # Safety
    /// As [`crate::Program::run`].
    pub unsafe fn run(&self, slots: Slots) -> Result<(), Error> {
        let (groups, traffic, stages) = (self.groups.len(), self.code.traffic, &self.code.stages);
        // SAFETY: the caller's promise. Jobs share no element of the target and no partial result.
        unsafe {
            if let Some(segments) = &self.segments {
                segments.starts.check(slots)?;
            }
            if self.chunks == 1 {
                return Ok(self.share(slots, groups, traffic, &|walk, range| walk.groups(range))?);
            }
            // Each chunk writes its record before any is read.
            let mut partials =
                Vec::<u128>::with_capacity(groups * self.chunks * self.code.partial_bytes / 16);
            let partials = partials.as_mut_ptr() as isize;
            for (number, stage) in stages.iter().enumerate() {
                let chunks = if stage.sweep.is_empty() { 1 } else { self.chunks };
                let traffic = if chunks == 1 { traffic / CHUNK_DEPTH } else { traffic };
                self.share(slots, groups * chunks, traffic, &|walk, mut jobs| {
                    jobs.all(|job| walk.chunk(number, job / chunks, job % chunks, partials))
                })?;
            }
        }
        Ok(())
    }

    /// Runs a plan with no reduction on this thread.
    ///
    /// # Safety
    /// As [`crate::Program::run`].
    pub unsafe fn run_alone(&self, slots: Slots) -> Result<(), IndexError> {
        // SAFETY: the caller's promise.
        unsafe { self.share(slots, self.groups.len(), 0, &|walk, range| walk.groups(range)) }
    }

    /// The parts that threads can share.
    pub fn jobs(&self) -> usize {
        self.groups.len() * self.chunks
    }

    pub fn traffic(&self) -> usize {
        self.code.traffic
    }

    /// Has threads do `work` on ranges of jobs. It gives false after a bad index.
    unsafe fn share(
        &self,
        slots: Slots,
        jobs: usize,
        traffic: usize,
        work: &(dyn Fn(&mut Walk, Range<usize>) -> bool + Sync),
    ) -> Result<(), IndexError> {
        let shared = jobs > 1 && threads::width(traffic) > 1;
        let length = self.start.len();
        let table =
            (self.extents[0].max(self.extents[1]) * size_of::<isize>()).next_multiple_of(LINE);
        let bytes = self.code.scratch_bytes + 3 * table + 5 * length * size_of::<isize>();
        let job = |range: Range<usize>| {
            // SAFETY: the caller's promise, and these are the parts of the scratch memory.
            with_scratch(bytes, |scratch| unsafe {
                let tables = [0, 1, 2, 3]
                    .map(|k| scratch.add(self.code.scratch_bytes + k * table).cast::<isize>());
                let [origin, group, following, tile, next] =
                    [0, 1, 2, 3, 4].map(|k| from_raw_parts_mut(tables[3].add(k * length), length));
                origin.copy_from_slice(&self.start);
                origin[SCRATCH] = scratch as isize;
                for (entry, own) in origin[STRIDED..].iter_mut().zip(&self.origins) {
                    *entry = own.at(slots, 0) as isize;
                }
                let frame = Frame {
                    tile: self.tile(origin),
                    next: self.tile(origin),
                    pitch: self.extents[1],
                    tables: [tables[0], tables[1], tables[2]],
                    streams: self.streams[usize::from(shared)],
                    error: Cell::new(None),
                };
                let mut walk =
                    Walk { plan: self, slots, frame, origin, group, following, tile, next };
                _ = walk.frame.run(&self.code.once) && work(&mut walk, range);
                if walk.frame.streams {
                    simd::fence();
                }
                walk.frame.error.get().map_or(Ok(()), Err)
            })
        };
        match shared {
            true => first_error(|report| threads::for_ranges(jobs, traffic, |r| report(job(r)))),
            false => job(0..jobs),
        }
    }

    #[inline(always)]
    fn tile(&self, cursor: &[isize]) -> Tile {
        let left = |side: usize| cursor[LEFT[side]].max(0) as usize;
        Tile {
            cursor: cursor.as_ptr(),
            rows: (left(0) * self.inner_rows).min(self.extents[0]),
            columns: left(1).min(self.extents[1]),
        }
    }
}

/// One thread's cursors. Its methods need valid tensors, and give false after a bad index.
struct Walk<'a> {
    plan: &'a Plan,
    slots: Slots<'a>,
    frame: Frame,
    origin: &'a mut [isize],
    group: &'a mut [isize],
    following: &'a mut [isize],
    tile: &'a mut [isize],
    next: &'a mut [isize],
}

impl Walk<'_> {
    fn seek(&mut self, group: usize) {
        self.following.copy_from_slice(self.origin);
        self.plan.groups.seek(self.following, group);
    }

    /// Moves on to the following group.
    #[inline(always)]
    fn enter(&mut self, is_last: bool) {
        std::mem::swap(&mut self.group, &mut self.following);
        match is_last {
            true => self.following.copy_from_slice(self.group),
            false => self.plan.groups.advance(self.group, self.following),
        }
    }

    /// Runs steps that are the same for all of the group's tiles.
    #[inline(always)]
    unsafe fn in_group(&mut self, steps: &[Step]) -> bool {
        self.frame.tile = self.plan.tile(self.group);
        self.frame.next = self.plan.tile(self.following);
        // SAFETY: the caller's promise. A region's last tiles may lie past the end of an axis.
        self.frame.tile.rows * self.frame.tile.columns == 0 || unsafe { self.frame.run(steps) }
    }

    unsafe fn groups(&mut self, groups: Range<usize>) -> bool {
        let (plan, end) = (self.plan, groups.end);
        self.seek(groups.start);
        // SAFETY: the caller's promise.
        groups.into_iter().all(|group| unsafe {
            self.enter(group + 1 == end);
            if plan.sweep.counts.is_empty() {
                return self.in_group(&plan.code.stages[0].sweep);
            }
            let mut tiles = plan.sweep.len();
            if let Some(segments) = &plan.segments {
                let count = segments.of(self.slots, self.group).len();
                (self.group[COUNT], tiles) = (count as isize, count.div_ceil(segments.block));
            }
            plan.code.stages.iter().all(|stage| self.stage(stage, 0..tiles))
        })
    }

    /// Does one stage of one chunk, from the partial results of the stages before.
    unsafe fn chunk(&mut self, stage: usize, group: usize, chunk: usize, partials: isize) -> bool {
        let Plan { code, chunks, sweep, .. } = self.plan;
        let record = |chunk| partials + ((group * chunks + chunk) * code.partial_bytes) as isize;
        self.seek(group);
        self.enter(true);
        self.group[PARTIALS] = record(0);
        // SAFETY: the caller's promise.
        unsafe {
            let mut earlier = code.stages[..stage].iter();
            let merged =
                earlier.all(|done| self.in_group(&done.open) && self.in_group(&done.merge));
            self.group[PARTIALS] = record(chunk);
            let edge = |chunk| sweep.len() * chunk / chunks;
            merged && self.stage(&code.stages[stage], edge(chunk)..edge(chunk + 1))
        }
    }

    unsafe fn stage(&mut self, stage: &Stage, tiles: Range<usize>) -> bool {
        let (plan, end) = (self.plan, tiles.end);
        // SAFETY: the caller's promise.
        unsafe {
            if !self.in_group(&stage.open) {
                return false;
            }
            if stage.sweep.is_empty() {
                return true;
            }
            self.begin(false);
            plan.sweep.seek(self.next, tiles.start);
            for tile in tiles {
                std::mem::swap(&mut self.tile, &mut self.next);
                match tile + 1 == end {
                    true => self.begin(true),
                    false => plan.sweep.advance(self.tile, self.next),
                }
                (self.frame.tile, self.frame.next) = (plan.tile(self.tile), plan.tile(self.next));
                let is_empty = self.frame.tile.rows * self.frame.tile.columns == 0;
                if !is_empty && !self.frame.run(&stage.sweep) {
                    return false;
                }
            }
            self.in_group(&stage.close)
        }
    }

    /// Makes `next` the first tile of this group, or of the following one.
    unsafe fn begin(&mut self, following: bool) {
        self.next.copy_from_slice(if following { self.following } else { self.group });
        if let Some(segments) = &self.plan.segments {
            // SAFETY: the caller's promise.
            let entries = unsafe { segments.of(self.slots, self.next) };
            let moved = self.next[STRIDED..].iter_mut().zip(&segments.entries.strides);
            moved.for_each(|(to, stride)| *to += entries.start as isize * stride);
            self.next[LEFT[segments.side]] = entries.len() as isize;
        }
    }
}
