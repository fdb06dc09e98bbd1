//! Loop axes, with a stride in bytes for each operand, and the arithmetic that planners share.

pub const LINE: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub extent: usize,
    pub strides: Vec<isize>,
}

impl Axis {
    pub fn new(extent: usize, strides: impl Into<Vec<isize>>) -> Self {
        Self { extent, strides: strides.into() }
    }

    pub fn with_extent(&self, extent: usize) -> Self {
        Self::new(extent, self.strides.clone())
    }

    /// The axis that steps from one block of `block` points to the next.
    pub fn blocks(&self, block: usize) -> Self {
        let strides: Vec<_> = self.strides.iter().map(|s| s * block as isize).collect();
        Self::new(self.extent.div_ceil(block), strides)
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
pub fn offsets<'a>(axes: impl IntoIterator<Item = &'a Axis>, operand: usize) -> Vec<isize> {
    let mut table = vec![0];
    for axis in axes {
        let inner = table.len();
        for step in 1..axis.extent as isize {
            table.extend_from_within(..inner);
            let added = table.len() - inner;
            table[added..].iter_mut().for_each(|offset| *offset += step * axis.strides[operand]);
        }
    }
    table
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
#[derive(Clone, Debug)]
pub struct Runs {
    pub bytes: usize,
    /// The axes that step between runs, with this operand's stride alone.
    pub between: Vec<Axis>,
}

impl Runs {
    pub fn of(axes: &[Axis], operand: usize, size: usize) -> Self {
        let own = axes.iter().map(|axis| Axis::new(axis.extent, [axis.strides[operand]]));
        let mut between = arranged(own.filter(|a| a.strides[0] != 0).collect(), |a| a.strides[0]);
        let mut bytes = size;
        between.retain(|axis| {
            let joins = (0..(bytes + LINE) as isize).contains(&axis.strides[0]);
            if joins {
                bytes += (axis.extent - 1) * axis.strides[0] as usize;
            }
            !joins
        });
        Self { bytes, between }
    }

    /// The bytes of cache that the operand occupies.
    pub fn footprint(&self) -> usize {
        self.bytes.max(LINE).saturating_mul(points(&self.between))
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
