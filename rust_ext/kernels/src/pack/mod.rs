//! Copies a small box of elements from one layout to another: how a tile of an operand that is
//! permuted, stepped or partly broadcast becomes contiguous rows, and back.
//!
//! There are three ways, and a [`Mover`] takes the one with the lowest estimated cost. None of
//! them looks at the elements' type.

mod run;

use rustc_hash::FxHashMap;

use crate::Level;
use crate::axes::{Axis, LINE, arranged, offsets, points};
use crate::simd::Pattern;

const TO: usize = 0;
const FROM: usize = 1;

/// Elements in a shuffle program: enough to fill its lines, and few enough to stay in L1.
const SHUFFLE_ELEMENTS: usize = 256;

// Costs in quarter cycles, from instruction counts on Zen 4 and Sapphire Rapids.
const COPY_COST: usize = 4;
const PARTIAL_COPY_COST: usize = 8;
const SHUFFLE_COST: usize = 8;
const TRANSPOSED_LINE_COST: usize = 14;
const LOOP_COST: usize = 16;

pub struct Mover {
    level: Level,
    method: Method,
    /// The offsets at which the method is repeated.
    outer: Vec<[isize; 2]>,
}

enum Method {
    /// `unit` contiguous bytes at each step of one axis.
    Copy { unit: usize, along: Axis },
    /// Register transposes of `unit`-byte elements. The source is contiguous from each of `rows`,
    /// and the destination from each of `columns`; either may stand for several axes.
    Transpose { unit: usize, rows: Vec<isize>, columns: Vec<isize> },
    /// Any mapping, as masked permutes from one line to another.
    Shuffle { steps: Vec<Permute>, patterns: Vec<Pattern> },
}

struct Permute {
    offsets: [isize; 2],
    pattern: usize,
}

/// A method, its cost for one repeat, and the axes that it leaves to repeats.
type Candidate = (Method, usize, Vec<Axis>);

impl Mover {
    /// `axes` have the destination's stride, then the source's.
    pub fn new(axes: Vec<Axis>, size: usize, level: Level) -> Self {
        let axes = arranged(axes, |axis| axis.strides[TO]);
        let (unit, rest) = match axes.split_first() {
            Some((first, rest)) if first.strides[..] == [size as isize; 2] => {
                (size * first.extent, rest)
            }
            _ => (size, &axes[..]),
        };
        let total = |(_, cost, outer): &Candidate| (cost + LOOP_COST) * points(outer);
        let mut best = copy(unit, rest);
        best = transpose(unit, rest).filter(|other| total(other) < total(&best)).unwrap_or(best);
        // Working a shuffle out takes microseconds, and it needs a step for each line at least.
        let fewest = points(&axes) * size / LINE * SHUFFLE_COST;
        if level.shuffles_quickly() && unit < LINE && fewest < total(&best) {
            best = Some(shuffle(size, &axes))
                .filter(|other| total(other) < total(&best))
                .unwrap_or(best);
        }
        let (method, _, outer) = best;
        Self { level, method, outer: pairs(&outer) }
    }
}

fn pairs(axes: &[Axis]) -> Vec<[isize; 2]> {
    offsets(axes, TO).into_iter().zip(offsets(axes, FROM)).map(Into::into).collect()
}

fn copy(unit: usize, axes: &[Axis]) -> Candidate {
    let mut outer = axes.to_vec();
    // The destination's fastest axis among those long enough to repay a loop, else the longest.
    let along = (0..outer.len()).min_by_key(|&k| usize::MAX - outer[k].extent.min(16));
    let along = along.map_or(Axis::new(1, [0, 0]), |k| outer.remove(k));
    let each = if unit.is_power_of_two() { COPY_COST } else { PARTIAL_COPY_COST };
    let cost = along.extent * unit.div_ceil(LINE) * each;
    (Method::Copy { unit, along }, cost, outer)
}

fn transpose(unit: usize, axes: &[Axis]) -> Option<Candidate> {
    if ![2, 4, 8, 16].contains(&unit) {
        return None;
    }
    // Each side's contiguous axes, fastest first. An axis can serve only one of them.
    let chains = [TO, FROM].map(|side| {
        let mut reached = unit as isize;
        let next = || {
            let k = axes.iter().position(|axis| axis.strides[side] == reached)?;
            reached *= axes[k].extent as isize;
            Some(k)
        };
        std::iter::from_fn(next).collect::<Vec<_>>()
    });
    let width = LINE / unit;
    let lengths =
        (1..=chains[TO].len()).flat_map(|m| (1..=chains[FROM].len()).map(move |n| (m, n)));
    let extent = |group: &[usize]| group.iter().map(|&k| axes[k].extent).product::<usize>();
    let cost = |rows, columns| {
        extent(rows).div_ceil(width)
            * extent(columns).div_ceil(width)
            * width
            * TRANSPOSED_LINE_COST
    };
    let (rows, columns) = lengths
        .map(|(m, n)| (&chains[TO][..m], &chains[FROM][..n]))
        .filter(|(rows, columns)| rows.iter().all(|k| !columns.contains(k)))
        .min_by_key(|&(rows, columns)| {
            (cost(rows, columns) + LOOP_COST) * (points(axes) / extent(rows) / extent(columns))
        })?;
    let others = (0..axes.len()).filter(|k| !rows.contains(k) && !columns.contains(k));
    let table = |group: &[usize], side| offsets(group.iter().map(|&k| &axes[k]), side);
    let method = Method::Transpose { unit, rows: table(rows, FROM), columns: table(columns, TO) };
    Some((method, cost(rows, columns), others.map(|k| axes[k].clone()).collect()))
}

fn shuffle(size: usize, axes: &[Axis]) -> Candidate {
    let count = (0..axes.len()).find(|&n| points(&axes[..n]) >= SHUFFLE_ELEMENTS);
    let (inner, outer) = axes.split_at(count.unwrap_or(axes.len()));
    let (mut inner, mut outer) = (inner.to_vec(), outer.to_vec());
    // A long axis repeats a part of its program, if it divides into parts of whole lines.
    if let Some(last) = inner.pop() {
        let block = SHUFFLE_ELEMENTS.div_ceil(points(&inner)).next_multiple_of(LINE / size);
        let block =
            (block..last.extent).step_by(LINE / size).find(|n| last.extent.is_multiple_of(*n));
        inner.push(last.with_extent(block.unwrap_or(last.extent)));
        outer.splice(..0, block.map(|block| last.blocks(block)));
    }
    let mut known: FxHashMap<Pattern, usize> = FxHashMap::default();
    let (mut steps, mut patterns) = (Vec::new(), Vec::new());
    for (to, line) in windows(&mut pairs(&inner), TO, size) {
        for (from, moves) in windows(line, FROM, size) {
            let mut pattern = Pattern::default();
            for (element, word) in moves.iter().flat_map(|m| (0..size / 2).map(move |w| (m, w))) {
                let [t, f] =
                    [element[TO] - to, element[FROM] - from].map(|at| at as usize / 2 + word);
                pattern.from[t] = f as u16;
                pattern.store |= 1 << t;
                pattern.load |= 1 << f;
            }
            let pattern = *known.entry(pattern).or_insert_with_key(|pattern| {
                patterns.push(pattern.clone());
                patterns.len() - 1
            });
            steps.push(Permute { offsets: [to, from], pattern });
        }
    }
    let cost = steps.len() * SHUFFLE_COST;
    (Method::Shuffle { steps, patterns }, cost, outer)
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
