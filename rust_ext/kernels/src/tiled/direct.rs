//! Runs a small pass with no plan at all: its own axes, a row at a time.

use super::Work;
use crate::axes::{LINE, each, points};
use crate::rows::{self, Ahead, RowShape, Rows};
use crate::{DType, Slots, scalar, threads};

/// Rows that go to a kernel together.
const ROWS: usize = 32;
/// Up to this many elements, a scalar loop ends before a plan that packs them could be made.
const FEW_ELEMENTS: usize = 16 << 10;
/// Rows shorter than this cost more to start than a scalar loop along another axis does.
const SHORT_ROW: usize = 8;

impl Work {
    /// Whether the fastest axis suits the vector kernel as it is.
    fn has_rows(&self) -> bool {
        let (row, size) = (&self.axes[0], self.spec.dtype.size() as isize);
        (0..3).all(|k| row.strides[k] == size || (k > 0 && row.strides[k] == 0))
            && !self.flips.iter().any(|flip| flip.any())
            && (row.extent * size as usize >= LINE || self.axes.len() == 1)
    }

    /// Whether a plan would cost more than it saves in one run.
    pub fn is_small(&self) -> bool {
        // A complex product's last bit depends on the kernel, and every run must give the same.
        let rounds_alike =
            !(self.spec.product && matches!(self.spec.dtype, DType::C64 | DType::C128));
        match self.has_rows() {
            true => threads::is_serial(self.traffic()),
            false => rounds_alike && points(&self.axes) <= FEW_ELEMENTS,
        }
    }

    /// Whether a plan for a small pass would do just the same.
    pub fn is_one_row(&self) -> bool {
        self.axes.len() == 1 && self.has_rows()
    }

    /// # Safety
    /// As [`crate::Plan::run`].
    pub unsafe fn run(&self, slots: Slots) {
        let (axes, vector) = (&self.axes[..], self.has_rows());
        let along = match vector {
            true => 0,
            false => {
                (0..axes.len()).rev().max_by_key(|&k| axes[k].extent.min(SHORT_ROW)).unwrap_or(0)
            }
        };
        let (row, bases) = (&axes[along], each(|k| self.origins[k].at(slots, 0)));
        let compute = |offsets: [&[isize]; 3]| {
            let ahead = Ahead { wanted: [false; 3], bases, lead: 0 };
            let rows = Rows { count: offsets[0].len(), bases, offsets, ahead };
            let (bytes, splat) =
                (row.extent * self.spec.dtype.size(), [1, 2].map(|k| row.strides[k] == 0));
            // SAFETY: the caller's promise.
            unsafe {
                match vector {
                    true => rows::run(self.spec, &rows, RowShape { bytes, splat, stream: None }),
                    false => scalar::strided(
                        self.spec,
                        &rows,
                        row,
                        [self.flips[1], self.flips[2]],
                        [0; 3],
                    ),
                }
            }
        };
        if axes.len() == 1 {
            return compute([&[0]; 3]);
        }
        // No axis has extent 1, so there are fewer of them than a count has bits.
        let (mut steps, mut at) = ([0u32; usize::BITS as usize], [0; 3]);
        let (mut offsets, mut left) = ([[0; ROWS]; 3], points(axes) / row.extent);
        while left > 0 {
            let count = left.min(ROWS);
            for number in 0..count {
                offsets.iter_mut().zip(at).for_each(|(table, at)| table[number] = at);
                for (position, axis) in axes.iter().enumerate().filter(|(k, _)| *k != along) {
                    let wraps = steps[position] as usize + 1 == axis.extent;
                    let moved = if wraps { 1 - axis.extent as isize } else { 1 };
                    steps[position] = steps[position].wrapping_add(moved as u32);
                    (0..3).for_each(|k| at[k] += moved * axis.strides[k]);
                    if !wraps {
                        break;
                    }
                }
            }
            compute(each(|k| &offsets[k][..count]));
            left -= count;
        }
    }
}
