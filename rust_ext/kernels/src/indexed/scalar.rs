//! The kernels that go an element at a time.

use std::marker::PhantomData;

use super::index::{Bounds, Index};
use crate::axes::{Axis, LINE};
use crate::element::Element;
use crate::formula::{Formula, Spec, specialised};
use crate::prefetch::{Prefetcher, prefetch};
use crate::rows::{self, NARROW_LEAD, RowShape, Rows};
use crate::{Combine, Flip, IndexError};

/// Elements between two reports to the prefetcher.
const STEP: usize = 64;
/// Bytes that a streamed row gathers before it sends them on.
const STAGE: usize = 16 * LINE;

/// Rows with any strides, down to single elements.
///
/// # Safety
/// Every row is valid.
pub unsafe fn strided(
    spec: Spec,
    rows: Rows,
    row: &Axis,
    flips: [Flip; 2],
    fetch: [bool; 3],
    ahead: &mut Prefetcher,
) {
    unsafe fn run<T: Element, F: Formula>(
        rows: Rows,
        row: &Axis,
        flips: [Flip; 2],
        fetch: [bool; 3],
        ahead: &mut Prefetcher,
    ) {
        let strides = [0, 1, 2].map(|k| row.strides[k]);
        // SAFETY: the caller's promise.
        unsafe {
            if row.extent == 1 && flips == [Flip::default(); 2] {
                for index in 0..rows.len() {
                    rows.fetch(index + NARROW_LEAD, fetch, |start| prefetch(start));
                    F::point::<T>(rows.at(index), [Flip::default(); 2]);
                }
                return;
            }
            for index in 0..rows.len() {
                ahead.advance(row.extent * size_of::<T>());
                let mut at = rows.at(index);
                for _ in 0..row.extent {
                    F::point::<T>(at, flips);
                    at = [0, 1, 2].map(|k| at[k].wrapping_offset(strides[k]));
                }
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe { specialised!(spec, T, F => run::<T, F>(rows, row, flips, fetch, ahead)) }
}

/// Rows in which each element has its own index. The third operand of `rows` holds them.
///
/// # Safety
/// Every row is valid for any index in range. If `stream`, the target's rows are contiguous.
pub unsafe fn lanes(
    spec: Spec,
    rows: Rows,
    row: &Axis,
    index: &Index,
    stream: bool,
    ahead: &mut Prefetcher,
) -> Result<(), IndexError> {
    #[repr(align(64))]
    struct Stage([u8; STAGE]);

    let kernel = specialised!(spec, T, F => match (index.operand == 0, index.wide) {
        (false, _) if F::COMBINE != Combine::Set || F::PRODUCT => unreachable!("reads only store"),
        (true, _) if F::COMBINE == Combine::Divide || F::PRODUCT => unreachable!("writes take one factor"),
        (false, false) => piece::<T, F, i32, 1> as Piece,
        (false, true) => piece::<T, F, i64, 1>,
        (true, false) => piece::<T, F, i32, 0>,
        (true, true) => piece::<T, F, i64, 0>,
    });
    let size = spec.dtype.size();
    let strides = [row.strides[0], row.strides[1], index.size() as isize];
    let length = if stream {
        STAGE / size
    } else if ahead.is_idle() {
        row.extent
    } else {
        4 * STEP
    };
    let mut stage = Stage([0; STAGE]);
    for number in 0..rows.len() {
        // SAFETY: the caller's promise; a staged piece fits the stage.
        unsafe {
            let (starts, mut done) = (rows.at(number), 0);
            while done < row.extent {
                let mut at =
                    [0, 1, 2].map(|k| starts[k].wrapping_offset(done as isize * strides[k]));
                // Streamed pieces end on the target's line boundaries.
                let skew = if stream { at[0].addr() % LINE / size } else { 0 };
                let count = (length - skew).min(row.extent - done);
                if stream {
                    let bases = [std::mem::replace(&mut at[0], stage.0.as_mut_ptr()), at[0], at[0]];
                    kernel(at, strides, count, index, ahead)?;
                    let shape = RowShape { bytes: count * size, splat: [false; 2], stream };
                    rows::run(
                        spec,
                        Rows { bases, offsets: [&[0]; 3] },
                        shape,
                        &mut Prefetcher::default(),
                    );
                } else {
                    kernel(at, strides, count, index, ahead)?;
                }
                done += count;
            }
        }
    }
    Ok(())
}

type Piece =
    unsafe fn([*mut u8; 3], [isize; 3], usize, &Index, &mut Prefetcher) -> Result<(), IndexError>;

/// `count` elements, of which operand `TABLE` is indexed.
unsafe fn piece<T: Element, F: Formula, I: Copy + Into<i64>, const TABLE: usize>(
    at: [*mut u8; 3],
    strides: [isize; 3],
    count: usize,
    index: &Index,
    ahead: &mut Prefetcher,
) -> Result<(), IndexError> {
    let size = size_of::<T>() as isize;
    let usual = [0, 1].map(|k| if k == TABLE { 0 } else { size });
    // SAFETY: the caller's promise.
    unsafe {
        // With constant strides the usual case, a contiguous last axis, is a few instructions.
        if strides[..2] == usual && index.stride() == size {
            Lanes::<T, F, I, TABLE>::new(at, usual, size, index).run(count, ahead)
        } else {
            Lanes::<T, F, I, TABLE>::new(at, [strides[0], strides[1]], index.stride(), index)
                .run(count, ahead)
        }
    }
}

struct Lanes<T, F, I, const TABLE: usize> {
    at: [*mut u8; 3],
    strides: [isize; 2],
    step: isize,
    bounds: Bounds,
    types: PhantomData<(T, F, I)>,
}

impl<T: Element, F: Formula, I: Copy + Into<i64>, const TABLE: usize> Lanes<T, F, I, TABLE> {
    #[inline(always)]
    fn new(at: [*mut u8; 3], strides: [isize; 2], step: isize, index: &Index) -> Self {
        Self { at, strides, step, bounds: index.bounds, types: PhantomData }
    }

    #[inline(always)]
    unsafe fn run(&self, count: usize, ahead: &mut Prefetcher) -> Result<(), IndexError> {
        let mut lane = 0;
        while lane < count {
            let end = count.min(lane + STEP);
            ahead.advance((end - lane) * size_of::<T>());
            // SAFETY: the lanes are below `count`.
            unsafe {
                // The compiler does not unroll a loop that can leave early.
                while lane + 4 <= end {
                    self.element(lane)?;
                    self.element(lane + 1)?;
                    self.element(lane + 2)?;
                    self.element(lane + 3)?;
                    lane += 4;
                }
                while lane < end {
                    self.element(lane)?;
                    lane += 1;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn element(&self, lane: usize) -> Result<(), IndexError> {
        // SAFETY: the lane exists, and its position is checked.
        unsafe {
            let value: i64 = (*self.at[2].cast::<I>().add(lane)).into();
            let position = if (value as usize) < self.bounds.extent {
                value as usize
            } else {
                self.bounds.checked(value)?
            };
            let mut at =
                [0, 1, 1].map(|k| self.at[k].wrapping_offset(lane as isize * self.strides[k]));
            at[TABLE] = at[TABLE].wrapping_offset(position as isize * self.step);
            F::point::<T>(at, [Flip::default(); 2]);
        }
        Ok(())
    }
}
