//! Runs any expression of strided, indexed and windowed tensors, with reductions, in one pass.
//!
//! A pass is cut into *tiles* of rows and columns that stay in L1 (`nest`). Its expression becomes
//! a list of *steps*, each one primitive over one tile (`compile`), and `walk` runs them tile by
//! tile. So the code grows with primitives times types (`kernels`), and not with formulas.
//! With AVX-512, neighbouring steps on floats share registers (`chain`). Sums of a table's rows
//! need no tiles (`bags`).
//!
//! No plan depends on the number of threads, so neither do the bits of a result.

mod bags;
mod cells;
mod chain;
mod compile;
mod kernels;
mod loops;
mod nest;
mod operand;
mod pass;
mod program;
mod rewrite;
mod shares;
mod shuffle;
mod step;
mod walk;

pub use pass::{Node, Op, Pass, Reduction, Window, held};
pub use program::{Error, Program};
