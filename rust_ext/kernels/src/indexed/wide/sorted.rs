//! Accumulates a tile a target row at a time, after bringing each row's updates together.

use std::ops::Range;

use super::Walk;
use super::table::Sums;
use super::vector::{LANES, Terms, USUAL, for_vectors};
use crate::IndexError;
use crate::axes::{LINE, each};
use crate::element::Element;
use crate::indexed::LEAD_BYTES;
use crate::indexed::batches::LEAD_ROWS;
use crate::simd::{Isa, prefetch};

/// The offsets of a row in the target and in both factors.
type Update = [isize; 3];

#[derive(Default)]
pub struct Sorter {
    updates: Vec<Update>,
    /// A hash table of target rows, each as one more than the number of its first update.
    known: Vec<u32>,
    /// For each update, the first one of its target row.
    leaders: Vec<u32>,
    /// For each such first one, how many its row has; then where the row's next one goes.
    places: Vec<u32>,
    sorted: Vec<Update>,
}

impl Sorter {
    pub fn bytes(&self) -> usize {
        (self.updates.capacity() + self.sorted.capacity()) * size_of::<Update>()
            + (self.known.capacity() + 2 * self.leaders.capacity()) * size_of::<u32>()
    }

    /// # Safety
    /// As [`crate::Plan::run`].
    #[inline(always)]
    pub(super) unsafe fn run<S: Isa, T: Element, const ADDS: bool>(
        &mut self,
        terms: &Terms<S, T, ADDS>,
        walk: &mut Walk,
        batches: Range<usize>,
        sums: &mut Sums,
    ) -> Result<(), IndexError> {
        self.updates.clear();
        for batch in batches {
            // SAFETY: the caller's promise.
            let rows = unsafe { walk.next(batch)? };
            self.updates.extend((0..rows).map(|row| each(|k| walk.queue[k][row])));
        }
        let (row, updates) = (&walk.part.row, self.together(walk.part.positions));
        let (strides, sums) = (each(|k| row.strides[k]), sums.room(row.extent));
        // SAFETY: the caller's promise.
        unsafe {
            match strides {
                USUAL => accumulate(terms, updates, row.extent, USUAL, sums),
                _ => accumulate(terms, updates, row.extent, strides, sums),
            }
        }
        Ok(())
    }

    /// The updates, with each target row's next to each other and still in order: a counting sort
    /// by each row's first update.
    #[inline(never)]
    fn together(&mut self, positions: usize) -> &[Update] {
        let Self { updates, known, leaders, places, sorted } = self;
        let count = u32::try_from(updates.len()).expect("fewer than 2^32 rows meet in a tile");
        // At most a quarter full, so that most rows are found at the first try.
        let size = (4 * updates.len().min(positions)).next_power_of_two().max(2);
        for (table, length) in [(&mut *known, size), (&mut *places, updates.len())] {
            table.clear();
            table.resize(length, 0);
        }
        leaders.clear();
        let mut distinct = 0;
        leaders.extend(updates.iter().zip(0..count).map(|(update, number)| {
            let hash = (update[0] as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            // Rows are evenly spaced, and one product alone clusters for some spacings.
            let hash = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let mut at = (hash >> (64 - size.ilog2())) as usize;
            let leader = loop {
                match known[at].checked_sub(1) {
                    None => {
                        (known[at], distinct) = (number + 1, distinct + 1);
                        break number;
                    }
                    Some(first) if updates[first as usize][0] == update[0] => break first,
                    Some(_) => at = (at + 1) & (size - 1),
                }
            };
            places[leader as usize] += 1;
            leader
        }));
        if distinct == count {
            return updates;
        }
        let mut taken = 0;
        for place in places.iter_mut() {
            taken += std::mem::replace(place, taken);
        }
        sorted.resize(updates.len(), [0; 3]);
        for (update, &leader) in updates.iter().zip(leaders.iter()) {
            let place = &mut places[leader as usize];
            sorted[*place as usize] = *update;
            *place += 1;
        }
        sorted
    }
}

/// A row's sums stay in `sums` from its first update to its last.
#[inline(always)]
unsafe fn accumulate<S: Isa, T: Element, const ADDS: bool>(
    terms: &Terms<S, T, ADDS>,
    updates: &[Update],
    extent: usize,
    strides: [isize; 3],
    sums: *mut f32,
) {
    let lead = (LEAD_BYTES / 2).div_ceil((2 * extent).max(LINE)).min(LEAD_ROWS);
    let mut count = 0;
    for (number, &[target, a, b]) in updates.iter().enumerate() {
        let opens = count == 0;
        let closes = updates.get(number + 1).is_none_or(|next| next[0] != target);
        count += 1;
        let by = terms.count.filter(|_| closes).map(|initial| (count + initial) as f32);
        let coming = updates[(number + lead).min(updates.len() - 1)];
        let fetch = |element: usize| {
            let at = |k: usize| {
                terms.bases[k].wrapping_offset(coming[k] + element as isize * strides[k])
            };
            prefetch(at(0));
            prefetch(at(1));
            if terms.product {
                prefetch(at(2));
            }
        };
        for_vectors!(extent, |first, lanes| {
            fetch(first);
            // SAFETY: the caller's promise.
            unsafe {
                let at = terms.bases[0].offset(target + first as isize * strides[0]);
                let kept = sums.add(first);
                let old = match opens {
                    true => Terms::<S, T, ADDS>::load(at, strides[0], lanes),
                    false => S::load(kept.cast()),
                };
                let mut new =
                    Terms::<S, T, ADDS>::join(old, terms.of_row([a, b], strides, first, lanes));
                if let Some(by) = by {
                    new = Terms::<S, T, ADDS>::divided(new, by);
                }
                match closes {
                    true => Terms::<S, T, ADDS>::store(at, strides[0], lanes, new),
                    false => S::store(kept.cast(), new),
                }
            }
        });
        fetch(extent - 1);
        if closes {
            count = 0;
        }
    }
}
