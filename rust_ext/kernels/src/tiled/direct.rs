//! Runs a small pass with no plan at all: its own axes, a row at a time.

use super::Work;
use crate::axes::{LINE, Places, each, points};
use crate::rows::{self, Ahead, RowShape, Rows};
use crate::{DType, Slots, scalar, threads};

/// Rows that go to a kernel together.
const ROWS: usize = 64;
/// An axis shorter than this does not repay a loop, if there is a longer one.
const SHORT_AXIS: usize = 8;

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
        threads::is_serial(self.traffic()) && (rounds_alike || self.has_rows())
    }

    /// Whether a plan for a small pass would do just the same.
    pub fn is_one_row(&self) -> bool {
        self.axes.len() == 1 && self.has_rows()
    }

    /// # Safety
    /// As [`crate::Plan::run`].
    pub unsafe fn run(&self, slots: Slots) {
        let (axes, vector) = (&self.axes[..], self.has_rows());
        let best = |taken: Option<usize>| {
            let others = (0..axes.len()).rev().filter(|&k| Some(k) != taken);
            others.max_by_key(|&k| axes[k].extent.min(SHORT_AXIS))
        };
        let along = best(None).filter(|_| !vector).unwrap_or(0);
        let (row, starts) = (&axes[along], each(|k| self.origins[k].at(slots, 0)));
        let compute = |bases, offsets: [&[isize]; 3]| {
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
        let Some(next) = best(Some(along)) else { return compute(starts, [&[0]; 3]) };
        let (across, mut offsets) = (&axes[next], [[0; ROWS]; 3]);
        for (table, &stride) in offsets.iter_mut().zip(&across.strides) {
            Places::Even(stride).fill(0, &mut table[..across.extent.min(ROWS)]);
        }
        for mut matrix in 0..points(axes) / (row.extent * across.extent) {
            let mut at = starts;
            for axis in (0..axes.len()).filter(|k| ![along, next].contains(k)).map(|k| &axes[k]) {
                at = each(|k| {
                    at[k].wrapping_offset((matrix % axis.extent) as isize * axis.strides[k])
                });
                matrix /= axis.extent;
            }
            for first in (0..across.extent).step_by(ROWS) {
                let bases = each(|k| at[k].wrapping_offset(first as isize * across.strides[k]));
                compute(bases, each(|k| &offsets[k][..ROWS.min(across.extent - first)]));
            }
        }
    }
}
