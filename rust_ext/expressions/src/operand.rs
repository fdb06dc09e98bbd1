//! Finds a tile's elements of one tensor: through its strides, its indices and its windows.

use std::ops::Range;
use std::slice::from_raw_parts_mut;

use stridebench_kernels::axes::Places;
use stridebench_kernels::index::Index;
use stridebench_kernels::simd::{Isa, Job, prefetch_range};
use stridebench_kernels::{IndexError, Level};

use crate::chain::Source;
use crate::shuffle::Mover;
use crate::step::{Frame, Tile};

/// A window, as a tile meets it.
#[derive(Clone, Debug)]
pub struct Limit {
    /// The entry of the cursor with the coordinate on its axis.
    pub entry: usize,
    pub range: Range<isize>,
    /// The rows and the columns that one step along its axis takes. One at least is 0.
    pub steps: [isize; 2],
}

impl Limit {
    /// Narrows rows and columns of a tile to those in the window.
    ///
    /// # Safety
    /// The limit and the tile belong to one plan.
    #[inline(always)]
    pub unsafe fn clip(&self, tile: &Tile, part: &mut [Range<usize>; 2]) {
        // SAFETY: the caller's promise.
        let at = unsafe { tile.at(self.entry) };
        for (part, step) in part.iter_mut().zip(self.steps) {
            if step > 0 {
                let edge = |edge: isize| ((edge - at) * step).max(0) as usize;
                *part = part.start.max(edge(self.range.start))..part.end.min(edge(self.range.end));
            } else if self.steps == [0; 2] && !self.range.contains(&at) {
                *part = 0..0;
            }
        }
    }
}

/// Where a tensor has a tile's *lines*, and the points of each. A line is a row of the tile, unless
/// the operand is the same in every column: then its one line has a point for each row.
pub struct Placing {
    pub entry: usize,
    pub lines: Places,
    pub points: Places,
}

pub struct Operand {
    pub size: usize,
    pub own: Placing,
    /// The indices that are the same along a line, and the others.
    pub indices: [Vec<(Index, Placing)>; 2],
    pub limits: Vec<Limit>,
    /// Whether it has an element for each row of a tile, and for each column.
    pub varies: [bool; 2],
    /// Whether whole lines follow each other in memory.
    pub dense: bool,
    /// How many rows follow each other under one index. `lines` places the first of each such run.
    pub run: usize,
    pub fetches: bool,
    /// Quicker ways to move the elements, each for a number of lines and of points.
    pub movers: Vec<([usize; 2], Mover)>,
    /// How a chain reads or writes it, if it can.
    pub source: Option<Source>,
    pub level: Level,
}

/// The part of an operand that a tile has. The frame's first table has the address of each line's
/// first point, and the second has what to prefetch meanwhile.
pub struct Lines {
    pub lines: Range<usize>,
    pub points: Range<usize>,
}

impl Operand {
    /// The lines and the points of each that a tile has.
    ///
    /// # Safety
    /// The operand and the tile belong to one plan.
    #[inline(always)]
    pub unsafe fn part(&self, tile: &Tile) -> Lines {
        let mut part = [0..tile.rows, 0..tile.columns];
        for limit in &self.limits {
            // SAFETY: the caller's promise.
            unsafe { limit.clip(tile, &mut part) };
        }
        let [rows, columns] = part;
        let (lines, points) = match self.varies {
            _ if rows.is_empty() || columns.is_empty() => (0..0, 0..0),
            [true, true] if self.run > 1 => (0..rows.end / self.run, 0..columns.end * self.run),
            [true, true] => (rows, columns),
            [false, true] => (0..1, columns),
            [true, false] => (0..1, rows),
            [false, false] => (0..1, 0..1),
        };
        Lines { lines, points }
    }

    /// Fills the frame's first two tables. After a bad index there are no lines. If `joins`, lines
    /// that follow each other become one.
    ///
    /// # Safety
    /// The operand and the frame belong to one plan, and its index tensors are valid.
    #[inline(always)]
    pub unsafe fn locate(&self, frame: &Frame, joins: bool) -> Lines {
        // SAFETY: the caller's promise; the tables have room for a tile's lines.
        unsafe {
            let mut part = self.part(&frame.tile);
            if joins && self.dense && part.points.len() == frame.pitch {
                part.points.end *= part.lines.len();
                part.lines.end = part.lines.start + 1;
            }
            if part.lines.len() != 1 || !self.indices[0].is_empty() {
                return self.level.run(Locate { operand: self, frame, part });
            }
            let start = self.start(&frame.tile, &part);
            *frame.tables[0] = start;
            *frame.tables[1] = start + self.ahead(frame);
            part
        }
    }

    /// The address of a part's first point, before any index.
    ///
    /// # Safety
    /// The operand and the tile belong to one plan.
    #[inline(always)]
    pub unsafe fn start(&self, tile: &Tile, part: &Lines) -> isize {
        let Placing { entry, lines, points } = &self.own;
        // SAFETY: the caller's promise.
        (unsafe { tile.at(*entry) }) + lines.at(part.lines.start) + points.at(part.points.start)
    }

    /// How far on the elements to prefetch are, if there is no index.
    ///
    /// # Safety
    /// The operand and the frame belong to one plan.
    #[inline(always)]
    pub unsafe fn ahead(&self, frame: &Frame) -> isize {
        let entry = self.own.entry;
        // SAFETY: the caller's promise.
        if self.fetches { unsafe { frame.next.at(entry) - frame.tile.at(entry) } } else { 0 }
    }

    #[inline(always)]
    unsafe fn lines(&self, tile: &Tile, part: &Lines, to: *mut isize) -> Result<(), IndexError> {
        // SAFETY: `locate`'s promise.
        unsafe {
            let table = from_raw_parts_mut(to, part.lines.len());
            let start = tile.at(self.own.entry) + self.own.points.at(part.points.start);
            fill(table, start, &self.own.lines, part.lines.start);
            for (index, placing) in &self.indices[0] {
                index.resolve(
                    tile.at(placing.entry) as *const u8,
                    &placing.lines,
                    part.lines.start,
                    table,
                )?;
            }
        }
        Ok(())
    }

    /// The address of each point of the part's `line`th line, in the frame's third table. After a
    /// bad index there are none.
    ///
    /// # Safety
    /// [`Self::locate`] has just given `part`, unjoined.
    pub unsafe fn points<'a>(&self, frame: &Frame, part: &Lines, line: usize) -> &'a [isize] {
        // SAFETY: the caller's promise.
        let count = unsafe { self.level.run(Points { operand: self, frame, part, line }) };
        // SAFETY: it has filled that much of the table.
        unsafe { std::slice::from_raw_parts(frame.tables[2], count) }
    }
}

struct Points<'a> {
    operand: &'a Operand,
    frame: &'a Frame,
    part: &'a Lines,
    line: usize,
}

impl Job for Points<'_> {
    type Output = usize;

    #[inline(always)]
    unsafe fn run<S: Isa>(self) -> usize {
        let Self { operand, frame, part, line } = self;
        let first = part.points.start;
        // SAFETY: the caller's promise; the table has room for a line's points.
        unsafe {
            let table = from_raw_parts_mut(frame.tables[2], part.points.len());
            let start = *frame.tables[0].add(line) - operand.own.points.at(first);
            fill(table, start, &operand.own.points, first);
            for (index, placing) in &operand.indices[1] {
                let base = frame.tile.at(placing.entry) + placing.lines.at(part.lines.start + line);
                if let Err(error) = index.resolve(base as *const u8, &placing.points, first, table)
                {
                    frame.error.set(Some(error));
                    return 0;
                }
            }
            table.len()
        }
    }
}

struct Locate<'a> {
    operand: &'a Operand,
    frame: &'a Frame,
    part: Lines,
}

impl Job for Locate<'_> {
    type Output = Lines;

    #[inline(always)]
    unsafe fn run<S: Isa>(self) -> Lines {
        let Self { operand, frame, part } = self;
        let ([own, coming, _], count) = (frame.tables, part.lines.len());
        // SAFETY: `locate`'s promise.
        unsafe {
            if let Err(error) = operand.lines(&frame.tile, &part, own) {
                frame.error.set(Some(error));
                return Lines { lines: 0..0, points: 0..0 };
            }
            let (mut known, mut ahead) = (0, operand.ahead(frame));
            if operand.fetches && !operand.indices[0].is_empty() {
                let next = operand.part(&frame.next);
                // Its indices are needed now, so those of the tile after it are asked for.
                for (index, Placing { entry, .. }) in &operand.indices[0] {
                    let after = 2 * frame.next.at(*entry) - frame.tile.at(*entry);
                    prefetch_range(after as *const u8, next.lines.len() * index.size());
                }
                // A bad index is reported when its own tile comes.
                if operand.lines(&frame.next, &next, coming).is_ok() {
                    (known, ahead) = (next.lines.len(), 0);
                }
                for line in count..known {
                    prefetch_range(
                        *coming.add(line) as *const u8,
                        next.points.len() * operand.size,
                    );
                }
            }
            for line in known..count {
                *coming.add(line) = *own.add(line) + ahead;
            }
        }
        part
    }
}

#[inline(always)]
fn fill(table: &mut [isize], start: isize, places: &Places, first: usize) {
    match places {
        Places::Even(step) => places.fill(start + first as isize * step, table),
        Places::Listed(offsets) => {
            table.iter_mut().zip(&offsets[first..]).for_each(|(to, offset)| *to = start + offset);
        }
    }
}
