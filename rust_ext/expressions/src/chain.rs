//! Steps that are run together on a block of vectors, which stays in registers between them.
//!
//! A step by itself stores every vector, and reads or writes memory in bursts. A chain's cheap
//! primitives cost half as much, and hide behind the memory's traffic. It needs the 32 registers
//! and the masks of AVX-512. Every type counts as 32-bit *words*, whatever its arithmetic is.

use crate::Op;
use crate::step::View;

/// A block is this many pairs of vectors: along a row, or one in each of as many rows.
pub const PAIRS: usize = 4;
pub const PAIR_WORDS: usize = 32;

/// How an operand is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Words,
    Backwards,
    Bf16,
    F16,
    /// One vector for a whole row.
    Splat,
    /// It is the block itself.
    Own,
}

/// An operation on the block and an operand. `From` and `Into` take them the other way round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Take,
    Add,
    Sub,
    SubFrom,
    Mul,
    Div,
    DivInto,
    Maximum,
    Minimum,
    /// The operand replaces the block where the condition is true, or where it is false.
    TakeIf,
    TakeUnless,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Code {
    Single(Binary),
    Double(Binary),
    Unary(Op),
    RoundBf16,
    RoundF16,
    Store,
}

/// An operand as the steps see it.
#[derive(Clone, Copy)]
pub struct Source {
    pub view: View,
    pub format: Format,
    pub fetches: bool,
}

/// Where a block has an operand. The view's step is for one word.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub view: View,
    /// From one pair to the next.
    pub leap: isize,
}

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub code: Code,
    pub format: Format,
    pub fetches: bool,
    /// Whether it is the store to a target that may be streamed.
    pub streams: bool,
    pub operand: Place,
    pub condition: Place,
}

pub struct Chain {
    pub links: Vec<Link>,
    /// The words of an element.
    pub words: usize,
    /// Whether a block's pairs are in different rows.
    pub goes_down: bool,
}
