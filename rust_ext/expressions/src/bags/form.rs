//! Recognises an expression that sums an indexed factor, perhaps weighted, and perhaps divides.

use stridebench_kernels::{Access, Combine, DType};

use crate::{Node, Op, Pass, Reduction};

#[derive(Clone, Copy, PartialEq)]
pub enum Divisor {
    None,
    Count,
    /// An empty bag gives 0.
    CountOrOne,
}

pub struct Form<'a> {
    pub table: &'a Access,
    pub weights: Option<&'a Access>,
    pub divisor: Divisor,
}

impl<'a> Form<'a> {
    pub fn of(pass: &'a Pass) -> Option<Self> {
        let is_whole = pass.plain.combine == Combine::Set && pass.all_windows().next().is_none();
        let mut node = pass.expression.last().filter(|_| is_whole)?;
        let operand = |node: &Node, k: usize| &pass.expression[node.operands()[k]];
        // The operation that gives a value, before any cast to `f32`.
        let source = |node: &Node| match (node.op, node.dtype) {
            (Op::Cast, DType::F32) => operand(node, 0).op,
            (op, _) => op,
        };
        let has = |node: &Node, k: usize, op| source(operand(node, k)) == op;
        let (zero, mut divisor) = (Op::Constant([0; 2]), Divisor::None);
        let is_guarded = node.op == Op::Where && has(node, 2, zero) && {
            let filled = operand(node, 0);
            filled.op == Op::Ne && has(filled, 0, Op::Count) && has(filled, 1, zero)
        };
        if is_guarded {
            node = operand(node, 1);
        }
        if node.op == Op::Div && has(node, 1, Op::Count) {
            divisor = if is_guarded { Divisor::CountOrOne } else { Divisor::Count };
            node = operand(node, 0);
        }
        if (node.op, node.dtype) != (Op::Reduce(Reduction::Sum), DType::F32) {
            return None;
        }
        let factor = |node: &Node| match source(node) {
            Op::Load(k) => Some(&pass.plain.factors[k]).filter(|factor| !factor.flip.any()),
            _ => None,
        };
        let term = operand(node, 0);
        if term.op != Op::Mul {
            return Some(Self { table: factor(term)?, weights: None, divisor });
        }
        let (x, y) = (factor(operand(term, 0))?, factor(operand(term, 1))?);
        let (table, weights) = if x.lookups.is_empty() { (y, x) } else { (x, y) };
        Some(Self { table, weights: Some(weights), divisor })
    }
}
