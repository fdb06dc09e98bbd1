//! Replays the integer arithmetic that `runners.ops.symbols` recorded, on other sizes.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyInt;
use pyo3::{Borrowed, intern};

/// A step's operands are the results of earlier steps, by position.
#[derive(Clone, Copy)]
enum Step {
    Input(usize),
    Constant(i64),
    Apply(Operator, usize, usize),
}

#[derive(Clone, Copy)]
enum Operator {
    Add,
    Sub,
    Mul,
    FloorDiv,
    Mod,
    Shift,
    BitLength,
    Equal,
    Unequal,
    Less,
    AtMost,
}

impl Operator {
    /// Python's result. None if that overflows or is an error, or if a comparison does not hold.
    #[inline(always)]
    fn apply(self, a: i64, b: i64) -> Option<i64> {
        let floor = || Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)));
        match self {
            Self::Add => a.checked_add(b),
            Self::Sub => a.checked_sub(b),
            Self::Mul => a.checked_mul(b),
            Self::FloorDiv => floor(),
            Self::Mod => Some(a.wrapping_sub(floor()?.wrapping_mul(b))),
            Self::Shift => (0..64).contains(&b).then(|| i128::from(a) << b)?.try_into().ok(),
            Self::BitLength => Some((u64::BITS - a.unsigned_abs().leading_zeros()).into()),
            Self::Equal => (a == b).then_some(0),
            Self::Unequal => (a != b).then_some(0),
            Self::Less => (a < b).then_some(0),
            Self::AtMost => (a <= b).then_some(0),
        }
    }
}

#[pyclass(frozen, module = "runners._native")]
pub struct Replay(Vec<Step>);

#[pymethods]
impl Replay {
    #[new]
    fn new(steps: Vec<(String, i64, i64)>) -> PyResult<Self> {
        let step = |at: usize, name: &str, a: i64, b: i64| {
            let earlier = |operand| usize::try_from(operand).ok().filter(|&operand| operand < at);
            let operator = match name {
                "input" => return Some(Step::Input(a.try_into().ok()?)),
                "constant" => return Some(Step::Constant(a)),
                "add" => Operator::Add,
                "sub" => Operator::Sub,
                "mul" => Operator::Mul,
                "floordiv" => Operator::FloorDiv,
                "mod" => Operator::Mod,
                "lshift" => Operator::Shift,
                "bit_length" => Operator::BitLength,
                "eq" => Operator::Equal,
                "ne" => Operator::Unequal,
                "lt" => Operator::Less,
                "le" => Operator::AtMost,
                _ => return None,
            };
            Some(Step::Apply(operator, earlier(a)?, earlier(b)?))
        };
        let steps = steps.iter().enumerate().map(|(at, (name, a, b))| step(at, name, *a, *b));
        let steps = steps.collect::<Option<_>>();
        steps.map(Self).ok_or_else(|| PyValueError::new_err("these are not the steps of a tape"))
    }

    fn __call__(&self, inputs: Vec<i64>) -> Option<Vec<i64>> {
        self.run(&inputs)
    }
}

impl Replay {
    /// The result of every step, if the tape holds for these inputs.
    pub fn run(&self, inputs: &[i64]) -> Option<Vec<i64>> {
        let mut results = Vec::with_capacity(self.0.len());
        for &step in &self.0 {
            results.push(match step {
                Step::Input(at) => *inputs.get(at)?,
                Step::Constant(value) => value,
                Step::Apply(operator, a, b) => operator.apply(results[a], results[b])?,
            });
        }
        Some(results)
    }
}

/// A Python `int`, or a `Symbol`: the result of a step.
#[derive(Clone, Copy)]
pub enum Number {
    Fixed(i64),
    Step(usize),
}

impl FromPyObject<'_, '_> for Number {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyInt>() {
            return object.extract().map(Self::Fixed);
        }
        object.getattr(intern!(object.py(), "step"))?.extract().map(Self::Step)
    }
}

impl Number {
    pub fn given(self, results: &[i64]) -> i64 {
        match self {
            Self::Fixed(value) => value,
            Self::Step(at) => results[at],
        }
    }
}
