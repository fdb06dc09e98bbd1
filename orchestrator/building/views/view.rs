//! The views. Strides are in elements, and are negative only where a config says so.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

/// An operand without its data, as a planning function gets it.
#[derive(Clone, Debug)]
pub struct Layout<T> {
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    pub(crate) element: PhantomData<T>,
}

impl<T> Layout<T> {
    /// Where the first element lies in a view's `storage()`: 0, unless a stride is negative.
    pub fn offset(&self) -> usize {
        start(&self.shape, &self.strides)
    }
}

/// An operand to read. Several positions may be one element, as along a stride of 0.
#[derive(Clone, Copy, Debug)]
pub struct View<'a, T> {
    pub(crate) storage: &'a [T],
    pub(crate) shape: &'a [usize],
    pub(crate) strides: &'a [isize],
}

/// The operand to write.
#[derive(Debug)]
pub struct ViewMut<'a, T> {
    pub(crate) storage: &'a mut [T],
    pub(crate) shape: &'a [usize],
    pub(crate) strides: &'a [isize],
}

macro_rules! readable {
    ($($view:ident),*) => {$(
        impl<'a, T> $view<'a, T> {
            pub fn shape(&self) -> &'a [usize] {
                self.shape
            }

            pub fn strides(&self) -> &'a [isize] {
                self.strides
            }

            /// Where the first element lies in `storage()`: 0, unless a stride is negative.
            pub fn offset(&self) -> usize {
                start(self.shape, self.strides)
            }

            pub fn len(&self) -> usize {
                self.shape.iter().product()
            }

            pub fn is_empty(&self) -> bool {
                self.storage.is_empty()
            }

            /// Whether the elements lie in row-major order, with no gaps.
            pub fn is_contiguous(&self) -> bool {
                let mut step = 1;
                self.shape.iter().zip(self.strides).rev().all(|(&extent, &stride)| {
                    let fits = extent == 1 || stride as usize == step;
                    step *= extent;
                    fits
                }) || self.is_empty()
            }
        }

        /// `view[[row, column]]`, or with a slice for any rank.
        impl<T, P: AsRef<[usize]>> Index<P> for $view<'_, T> {
            type Output = T;

            #[inline]
            #[track_caller]
            fn index(&self, position: P) -> &T {
                &self.storage[offset(self.shape, self.strides, position.as_ref())]
            }
        }
    )*};
}

readable!(View, ViewMut);

impl<'a, T> View<'a, T> {
    /// The memory from the lowest element to the highest, gaps included.
    pub fn storage(&self) -> &'a [T] {
        self.storage
    }

    /// The elements in row-major order, if that is how they lie.
    pub fn as_slice(&self) -> Option<&'a [T]> {
        self.is_contiguous().then_some(self.storage)
    }

    #[cfg(feature = "ndarray")]
    pub fn ndarray(&self) -> ndarray::ArrayViewD<'a, T> {
        ndarray::ArrayViewD::from_shape(strided(self.shape, self.strides), self.storage)
            .expect("a view lies within its storage")
    }
}

impl<'a, T> ViewMut<'a, T> {
    /// The memory from the lowest element to the highest. What lies in the gaps must stay as it is.
    pub fn storage(&mut self) -> &mut [T] {
        self.storage
    }

    /// The elements in row-major order, if that is how they lie.
    pub fn as_slice(&mut self) -> Option<&mut [T]> {
        self.is_contiguous().then_some(self.storage)
    }

    #[cfg(feature = "ndarray")]
    pub fn ndarray(self) -> ndarray::ArrayViewMutD<'a, T> {
        // ndarray's test for distinct elements refuses some interleaved strides that are fine.
        ndarray::ArrayViewMutD::from_shape(strided(self.shape, self.strides), self.storage)
            .unwrap_or_else(|_| crate::unsupported("ndarray cannot write to such strides"))
    }
}

impl<T, P: AsRef<[usize]>> IndexMut<P> for ViewMut<'_, T> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, position: P) -> &mut T {
        &mut self.storage[offset(self.shape, self.strides, position.as_ref())]
    }
}

#[inline]
#[track_caller]
fn offset(shape: &[usize], strides: &[isize], position: &[usize]) -> usize {
    let inside = position.len() == shape.len() && position.iter().zip(shape).all(|(at, n)| at < n);
    assert!(inside, "position {position:?} is outside shape {shape:?}");
    let steps = position.iter().zip(shape).zip(strides);
    steps.map(|((&at, n), &s)| if s < 0 { n - 1 - at } else { at } * s.unsigned_abs()).sum()
}

#[inline]
pub(crate) fn start(shape: &[usize], strides: &[isize]) -> usize {
    let axes = shape.iter().zip(strides);
    axes.map(|(n, &stride)| n.saturating_sub(1) * stride.min(0).unsigned_abs()).sum()
}

#[cfg(feature = "ndarray")]
fn strided(shape: &[usize], strides: &[isize]) -> ndarray::StrideShape<ndarray::IxDyn> {
    use ndarray::{IxDyn, ShapeBuilder};

    let mut steps = IxDyn(shape);
    let empty = shape.contains(&0);
    for (axis, &stride) in strides.iter().enumerate() {
        steps[axis] = if empty { 0 } else { stride as usize };
    }
    IxDyn(shape).strides(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATA: [i32; 8] = [0, 1, 2, 3, 4, 5, 6, 7];

    #[test]
    fn indexing_and_ndarray_follow_the_strides() {
        let view = View { storage: &DATA, shape: &[2, 3, 2], strides: &[1, 3, 0] };
        assert_eq!((view[[1, 2, 1]], view.ndarray()[[1, 2, 1]]), (7, 7));
        assert!(view.as_slice().is_none());
        let rows = View { storage: &DATA, shape: &[2, 1, 4], strides: &[4, 9, 1] };
        assert_eq!(rows.as_slice(), Some(&DATA[..]));
    }

    #[test]
    fn a_negative_stride_reads_backwards() {
        let view = View { storage: &DATA, shape: &[2, 4], strides: &[4, -1] };
        assert_eq!((view.offset(), view[[1, 0]], view.ndarray()[[0, 1]]), (3, 7, 2));
        assert!(view.as_slice().is_none());
    }

    #[test]
    #[should_panic(expected = "outside shape [2, 3]")]
    fn a_position_in_a_gap_is_refused() {
        let _ = View { storage: &DATA, shape: &[2, 3], strides: &[4, 1] }[[0, 3]];
    }
}
