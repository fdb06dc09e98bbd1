//! The kernel for a product with a plainly transposed factor: from registers straight to the target.
//!
//! In the cache, the trip through scratch memory costs as much as the rest. Past the cache it is
//! still needed, to stream rows that are not aligned.

use std::marker::PhantomData;

use crate::axes::{Axis, LINE, each};
use crate::element::{Arith, Element};
use crate::formula::Spec;
use crate::rows::Rows;
use crate::simd::{Isa, Job, prefetch};
use crate::square::{Square, transpose};
use crate::with_element;

/// The two axes of each of a tile's matrices. The target is contiguous `along`.
pub struct Crossing {
    pub along: Axis,
    pub across: Axis,
    /// The factors that are contiguous `across`. Any other is contiguous or constant `along`.
    pub crossed: [bool; 2],
}

impl Crossing {
    /// # Safety
    /// Each of `rows` starts a valid matrix.
    pub unsafe fn run(&self, spec: Spec, rows: &Rows) {
        let order = if self.crossed[0] { [0, 1, 2] } else { [0, 2, 1] };
        let (along, across) =
            (each(|k| self.along.strides[order[k]]), each(|k| self.across.strides[order[k]]));
        let other = match (spec.product, self.crossed, along[2]) {
            (false, ..) => Other::None,
            (true, [true, true], _) => Other::Crossed,
            (true, _, 0) => Other::Splat,
            (true, ..) => Other::Contiguous,
        };
        let extents = [self.along.extent, self.across.extent];
        for index in 0..rows.count {
            // SAFETY: the caller's promise.
            unsafe {
                let starts = rows.at(index);
                let at = each(|k| starts[order[k]]);
                with_element!(spec.dtype, T => spec.level.run(Matrix::<T> { at, along, across, extents, other, types: PhantomData }));
            }
        }
    }
}

/// How the second factor is reached. The first is crossed.
#[derive(Clone, Copy, PartialEq)]
enum Other {
    None,
    Crossed,
    Splat,
    Contiguous,
}

#[derive(Clone, Copy)]
struct Matrix<T> {
    at: [*mut u8; 3],
    along: [isize; 3],
    across: [isize; 3],
    extents: [usize; 2],
    other: Other,
    types: PhantomData<T>,
}

impl<T: Element> Job for Matrix<T> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Isa>(self) {
        // SAFETY: the caller's promise. Each call is compiled for its constant argument.
        unsafe {
            match self.other {
                Other::None => self.blocks::<S>(Other::None),
                Other::Crossed => self.blocks::<S>(Other::Crossed),
                Other::Splat => self.blocks::<S>(Other::Splat),
                Other::Contiguous => self.blocks::<S>(Other::Contiguous),
            }
        }
    }
}

impl<T: Element> Matrix<T> {
    #[inline(always)]
    unsafe fn blocks<S: Isa>(self, other: Other) {
        let width = LINE / size_of::<T>();
        for j in (0..self.extents[1]).step_by(width) {
            for i in (0..self.extents[0]).step_by(width) {
                let at = each(|k| {
                    self.at[k]
                        .wrapping_offset(i as isize * self.along[k] + j as isize * self.across[k])
                });
                let extents = [width.min(self.extents[0] - i), width.min(self.extents[1] - j)];
                // SAFETY: the block is inside the matrix.
                unsafe {
                    if extents[0] == width && extents[1] == width {
                        transpose::<S>(
                            size_of::<T>(),
                            Self { at, extents: [width; 2], other, ..self },
                        );
                    } else {
                        transpose::<S>(size_of::<T>(), Self { at, extents, other, ..self });
                    }
                }
            }
        }
    }

    /// The first `count` elements from `at`.
    #[inline(always)]
    unsafe fn load<S: Isa>(at: *const u8, count: usize) -> S::Line {
        let bytes = count * size_of::<T>();
        // SAFETY: the caller's promise.
        unsafe { if bytes == LINE { S::load(at) } else { S::load_part(at, 0..bytes) } }
    }
}

/// A matrix of at most a line each way.
impl<S: Isa, T: Element> Square<S> for Matrix<T> {
    #[inline(always)]
    unsafe fn row(&self, row: usize) -> S::Line {
        let at = each(|k| {
            self.at[k].wrapping_offset(row.min(self.extents[0] - 1) as isize * self.along[k])
        });
        // The hardware does not follow a walk down columns, so fetch the next block's.
        prefetch(at[1].wrapping_add(LINE));
        // SAFETY: a row past the edge repeats the last.
        unsafe {
            let line = Self::load::<S>(at[1], self.extents[1]);
            if self.other != Other::Crossed {
                return line;
            }
            prefetch(at[2].wrapping_add(LINE));
            S::apply::<T>(Arith::Mul, line, Self::load::<S>(at[2], self.extents[1]))
        }
    }

    #[inline(always)]
    unsafe fn column(&self, column: usize, line: S::Line) {
        if column >= self.extents[1] {
            return;
        }
        let (at, bytes) = (
            each(|k| self.at[k].wrapping_offset(column as isize * self.across[k])),
            self.extents[0] * size_of::<T>(),
        );
        // SAFETY: the column is inside the matrix.
        unsafe {
            let value = match self.other {
                Other::None | Other::Crossed => line,
                Other::Splat => S::apply::<T>(Arith::Mul, S::splat::<T>(at[2]), line),
                Other::Contiguous => {
                    S::apply::<T>(Arith::Mul, Self::load::<S>(at[2], self.extents[0]), line)
                }
            };
            if bytes == LINE {
                S::store(at[0], value)
            } else {
                S::store_part(at[0], value, 0..bytes)
            }
        }
    }
}
