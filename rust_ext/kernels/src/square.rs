//! Transposes a square block of lines in registers.
//!
//! Whole lines are loaded, so a power-of-two stride, which puts every row in one cache set, never
//! makes a line load twice.

use crate::simd::Isa;

/// Where a block's rows come from and its columns go.
///
/// # Safety
/// The methods get every row and column of a whole square, and must keep to their own edges.
#[allow(clippy::missing_safety_doc, reason = "it is the same for both methods")]
pub trait Square<S: Isa> {
    unsafe fn row(&self, row: usize) -> S::Line;
    unsafe fn column(&self, column: usize, line: S::Line);
}

/// `unit` is the bytes of an element: a constant 2, 4, 8 or 16.
///
/// # Safety
/// The processor has `S`, and the square keeps its contract.
#[inline(always)]
pub unsafe fn transpose<S: Isa>(unit: usize, square: impl Square<S>) {
    // SAFETY: the square's contract.
    unsafe {
        match unit {
            2 => network::<S, 2, 8>(square),
            4 => network::<S, 4, 4>(square),
            8 => network::<S, 8, 2>(square),
            _ => network::<S, 16, 1>(square),
        }
    }
}

/// `N` is the elements in 16 bytes.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the lines in registers")]
unsafe fn network<S: Isa, const UNIT: usize, const N: usize>(square: impl Square<S>) {
    // SAFETY: lines are plain bytes, and the rest is the square's contract.
    unsafe {
        let mut groups: [[S::Line; N]; 4] = std::mem::zeroed();
        for g in 0..4 {
            let mut lines = groups[g];
            for k in 0..N {
                lines[k] = square.row(g * N + k);
            }
            // log2(N) perfect shuffles transpose the N x N matrix in each 16 bytes.
            for _ in 0..N.ilog2() {
                let before = lines;
                for k in 0..N / 2 {
                    [lines[2 * k], lines[2 * k + 1]] =
                        S::interleave::<UNIT>(before[k], before[k + N / 2]);
                }
            }
            groups[g] = lines;
        }
        for k in 0..N {
            let lines =
                S::transpose_quarters([groups[0][k], groups[1][k], groups[2][k], groups[3][k]]);
            for q in 0..4 {
                square.column(q * N + k, lines[q]);
            }
        }
    }
}
