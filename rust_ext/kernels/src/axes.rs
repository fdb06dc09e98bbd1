//! Loop axes, with a stride in bytes for each operand, and the arithmetic that planners share.

use smallvec::SmallVec;

pub const LINE: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub struct Axis {
    pub extent: usize,
    /// Inline for the target, two factors and three index tensors.
    pub strides: SmallVec<[isize; 6]>,
}

impl Axis {
    #[inline]
    pub fn new(extent: usize, strides: impl IntoIterator<Item = isize>) -> Self {
        Self { extent, strides: strides.into_iter().collect() }
    }

    #[inline]
    pub fn with_extent(&self, extent: usize) -> Self {
        Self { extent, strides: SmallVec::from_slice(&self.strides) }
    }

    /// The axis that steps from one block of `block` points to the next.
    pub fn blocks(&self, block: usize) -> Self {
        Self { extent: self.extent.div_ceil(block), ..self.leap(block) }
    }

    /// One step as long as `steps` of its own.
    pub fn leap(&self, steps: usize) -> Self {
        Self::new(1, self.strides.iter().map(|stride| stride * steps as isize))
    }
}

impl Clone for Axis {
    #[inline]
    fn clone(&self) -> Self {
        self.with_extent(self.extent)
    }
}

/// `[0, 1, 2].map(value)`, for the target and two factors. `map` itself is not always inlined.
#[inline(always)]
pub fn each<T>(mut value: impl FnMut(usize) -> T) -> [T; 3] {
    [value(0), value(1), value(2)]
}

pub fn points(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}

/// Orders axes fastest first by `key`, drops those of extent 1 and fuses neighbours.
pub fn arranged<K: Ord>(mut axes: Vec<Axis>, key: impl FnMut(&Axis) -> K) -> Vec<Axis> {
    axes.retain(|axis| axis.extent != 1);
    axes.sort_by_key(key);
    axes.dedup_by(|outer, inner| {
        let pairs = inner.strides.iter().zip(&outer.strides);
        let fuses = pairs.clone().all(|(i, o)| i * inner.extent as isize == *o);
        if fuses {
            inner.extent *= outer.extent;
        }
        fuses
    });
    axes
}

/// An operand's offset at every point, with the first axis fastest.
pub fn offsets<'a>(axes: impl IntoIterator<Item = &'a Axis> + Clone, operand: usize) -> Vec<isize> {
    let mut table = Vec::with_capacity(axes.clone().into_iter().map(|axis| axis.extent).product());
    table.push(0);
    for axis in axes {
        let (inner, stride) = (table.len(), axis.strides[operand]);
        if inner == 1 {
            table.extend((1..axis.extent as isize).map(|step| step * stride));
            continue;
        }
        table.resize(inner * axis.extent, 0);
        let (first, rest) = table.split_at_mut(inner);
        for (step, copy) in (1..).zip(rest.chunks_exact_mut(inner)) {
            copy.iter_mut().zip(&*first).for_each(|(to, from)| *to = from + step * stride);
        }
    }
    table
}

/// As [`offsets`], with no table where they are evenly spaced.
pub enum Places {
    Even(isize),
    Listed(Vec<isize>),
}

impl Places {
    pub fn of(axes: &[Axis], operand: usize) -> Self {
        let step = axes.iter().find(|axis| axis.extent > 1).map_or(0, |a| a.strides[operand]);
        let even = |k: usize| {
            axes[k].extent == 1 || axes[k].strides[operand] == step * points(&axes[..k]) as isize
        };
        if (0..axes.len()).all(even) {
            Self::Even(step)
        } else {
            Self::Listed(offsets(axes, operand))
        }
    }

    pub fn step(&self) -> Option<isize> {
        if let Self::Even(step) = *self { Some(step) } else { None }
    }

    #[inline(always)]
    pub fn at(&self, point: usize) -> isize {
        match self {
            Self::Even(step) => point as isize * step,
            Self::Listed(table) => table[point],
        }
    }

    /// Writes the first of them, each added to `start`.
    #[inline(always)]
    pub fn fill(&self, mut start: isize, entries: &mut [isize]) {
        match *self {
            Self::Even(step) => {
                for entry in entries {
                    (*entry, start) = (start, start + step);
                }
            }
            Self::Listed(ref table) => {
                for (entry, offset) in entries.iter_mut().zip(table) {
                    *entry = start + offset;
                }
            }
        }
    }
}

/// The coordinates of the `index`th point, with the first axis fastest.
pub fn coordinates(axes: &[Axis], mut index: usize) -> impl Iterator<Item = (&Axis, usize)> {
    axes.iter().map(move |axis| {
        let coordinate = index % axis.extent;
        index /= axis.extent;
        (axis, coordinate)
    })
}

/// The memory of one operand, as runs of `bytes` that have no whole cache line unused.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    pub bytes: usize,
    pub count: usize,
}

impl Runs {
    pub fn of(axes: &[Axis], operand: usize, size: usize) -> Self {
        Self::along(axes.iter().map(|axis| (axis.extent, axis.strides[operand])), size)
    }

    /// `axes` are extents and strides.
    pub fn along(axes: impl Iterator<Item = (usize, isize)> + Clone, size: usize) -> Self {
        // Axes join the run in the order of their strides. Sweeping until none does saves a sort.
        let mut bytes = size;
        loop {
            let (mut joined, mut count) = (size, 1usize);
            for (extent, stride) in axes.clone() {
                if (0..(bytes + LINE) as isize).contains(&stride) {
                    joined += (extent - 1) * stride as usize;
                } else {
                    count = count.saturating_mul(extent);
                }
            }
            if count == 1 || joined == bytes {
                return Self { bytes: joined, count };
            }
            bytes = joined;
        }
    }

    /// The bytes of cache that the operand occupies.
    pub fn footprint(&self) -> usize {
        self.bytes.max(LINE).saturating_mul(self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn axes_fuse_only_where_every_operand_is_contiguous() {
        let axes = vec![
            Axis::new(5, [12, 1]),
            Axis::new(1, [7, 7]),
            Axis::new(3, [4, 20]),
            Axis::new(4, [1, 5]),
        ];
        assert_eq!(
            arranged(axes, |a| a.strides[0]),
            [Axis::new(12, [1, 5]), Axis::new(5, [12, 1])]
        );
    }

    #[test]
    fn offsets_run_through_the_first_axis_fastest() {
        assert_eq!(offsets(&[Axis::new(2, [10]), Axis::new(3, [1])], 0), [0, 10, 1, 11, 2, 12]);
    }

    #[test]
    fn runs_skip_broadcast_axes_and_span_small_gaps() {
        let runs = Runs::of(&[Axis::new(9, [0]), Axis::new(3, [4096]), Axis::new(50, [8])], 0, 4);
        assert_eq!((runs.bytes, runs.footprint()), (396, 3 * 396));
    }
}
