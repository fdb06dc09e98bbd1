//! A pass with an expression. `runners/ops/expression.py` says what each primitive means.

use std::ops::Range;

use stridebench_kernels::{self as kernels, Access, DType, Lookup};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Prod,
    Max,
    Min,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// The element of this factor.
    Load(usize),
    /// The bits of a value, as it is held.
    Constant([i64; 2]),
    /// Whether the point is in this window of the pass.
    Inside(usize),
    Count,
    Cast,
    Add,
    Sub,
    Mul,
    /// Integers round down.
    Div,
    Maximum,
    Minimum,
    Lt,
    Le,
    Eq,
    Ne,
    Where,
    Neg,
    Abs,
    Conj,
    Exp,
    Sqrt,
    Rsqrt,
    Tanh,
    Sigmoid,
    Silu,
    Log,
    Erf,
    Gelu,
    Reduce(Reduction),
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub op: Op,
    pub dtype: DType,
    args: [usize; 3],
    arity: usize,
}

impl Node {
    /// `operands` are the positions of up to three earlier nodes.
    pub fn new(op: Op, dtype: DType, operands: &[usize]) -> Self {
        let mut args = [0; 3];
        args[..operands.len()].copy_from_slice(operands);
        Self { op, dtype, args, arity: operands.len() }
    }

    pub fn operands(&self) -> &[usize] {
        &self.args[..self.arity]
    }
}

/// The type in which values of `dtype` are computed.
pub fn held(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::Bf16 => DType::F32,
        DType::U8 | DType::Bool => DType::I32,
        other => other,
    }
}

/// The points whose coordinate on one axis is in a range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub axis: usize,
    pub range: Range<usize>,
}

/// `target = combine(target, expression)` at every point.
#[derive(Clone, Debug)]
pub struct Pass {
    /// The shape and the operands. With no expression it is the whole pass.
    pub plain: kernels::Pass,
    /// The last node is the value.
    pub expression: Vec<Node>,
    /// Those that the expression asks about.
    pub windows: Vec<Window>,
    /// A factor, and a window outside which neither it nor its indices may be read.
    pub limits: Vec<(usize, Window)>,
    /// The axes of a row.
    pub reduced: Vec<usize>,
    /// Where each row starts along the middle one of three axes.
    pub segments: Option<Access>,
}

impl From<kernels::Pass> for Pass {
    fn from(plain: kernels::Pass) -> Self {
        let (expression, windows, limits, reduced) = Default::default();
        Self { plain, expression, windows, limits, reduced, segments: None }
    }
}

impl Pass {
    /// Each lookup, with the position of its access: 0 for the target, and then the factors.
    pub(crate) fn lookups(&self) -> impl Iterator<Item = (usize, &Lookup)> + Clone {
        let accesses = self.plain.accesses().enumerate();
        accesses.flat_map(|(k, access)| access.lookups.iter().map(move |lookup| (k, lookup)))
    }

    pub(crate) fn all_windows(&self) -> impl Iterator<Item = &Window> + Clone {
        self.windows.iter().chain(self.limits.iter().map(|limit| &limit.1))
    }

    /// The windows of an access, numbered as in [`Self::lookups`].
    pub(crate) fn limits_of(&self, access: usize) -> impl Iterator<Item = &Window> {
        self.limits.iter().filter(move |limit| limit.0 + 1 == access).map(|limit| &limit.1)
    }

    /// Whether two points of different rows may have the same target.
    pub(crate) fn may_meet(&self) -> bool {
        let kernels::Pass { shape, target, .. } = &self.plain;
        let still = |k: usize| target.strides[k] == 0 && shape[k] > 1 && !self.reduced.contains(&k);
        (0..shape.len()).any(still)
    }

    /// Adds a node, and gives its position.
    pub(crate) fn push(&mut self, op: Op, dtype: DType, operands: &[usize]) -> usize {
        self.expression.push(Node::new(op, dtype, operands));
        self.expression.len() - 1
    }
}
