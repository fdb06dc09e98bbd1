//! Reads a `runners.ops.program.Pass`, whose sizes, strides and constants may be symbols.

use std::iter::zip;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use stridebench_expressions::{self as expressions, Op, Reduction};
use stridebench_kernels::{self as kernels, Combine, DType, Flip};

use crate::tape::Number;

#[derive(FromPyObject)]
pub struct Pass {
    shape: Vec<Number>,
    target: Access,
    factors: Vec<Access>,
    #[pyo3(from_py_with = combine)]
    combine: Combine,
    expression: Vec<Node>,
    windows: Vec<Window>,
    reduced: Vec<Number>,
    segments: Option<Access>,
}

#[derive(FromPyObject)]
struct Node {
    #[pyo3(from_py_with = op)]
    op: Op,
    #[pyo3(from_py_with = named_dtype)]
    dtype: DType,
    args: Vec<Number>,
}

#[derive(FromPyObject)]
struct Window {
    axis: usize,
    start: Number,
    stop: Number,
}

#[derive(FromPyObject)]
struct Access {
    slot: usize,
    strides: Vec<Number>,
    lookups: Vec<Lookup>,
    conj: bool,
    neg: bool,
    offset: Number,
    windows: Vec<Window>,
}

#[derive(FromPyObject)]
struct Lookup {
    slot: usize,
    strides: Vec<Number>,
    digits: Vec<(Number, Number)>,
    wrap: bool,
    offset: Number,
}

pub fn dtype(name: &str) -> PyResult<DType> {
    Ok(match name {
        "f16" => DType::F16,
        "bf16" => DType::Bf16,
        "f32" => DType::F32,
        "f64" => DType::F64,
        "c64" => DType::C64,
        "c128" => DType::C128,
        "i32" => DType::I32,
        "i64" => DType::I64,
        "u8" => DType::U8,
        "bool" => DType::Bool,
        other => return Err(PyValueError::new_err(format!("no dtype is called {other}"))),
    })
}

fn named_dtype(name: &Bound<PyAny>) -> PyResult<DType> {
    dtype(&name.extract::<String>()?)
}

/// A leaf gets its arguments in [`Node::given`].
fn op(name: &Bound<PyAny>) -> PyResult<Op> {
    Ok(match name.extract::<String>()?.as_str() {
        "load" => Op::Load(0),
        "constant" => Op::Constant([0; 2]),
        "inside" => Op::Inside(0),
        "count" => Op::Count,
        "cast" => Op::Cast,
        "add" => Op::Add,
        "sub" => Op::Sub,
        "mul" => Op::Mul,
        "div" => Op::Div,
        "maximum" => Op::Maximum,
        "minimum" => Op::Minimum,
        "lt" => Op::Lt,
        "le" => Op::Le,
        "eq" => Op::Eq,
        "ne" => Op::Ne,
        "where" => Op::Where,
        "neg" => Op::Neg,
        "abs" => Op::Abs,
        "conj" => Op::Conj,
        "exp" => Op::Exp,
        "sqrt" => Op::Sqrt,
        "rsqrt" => Op::Rsqrt,
        "tanh" => Op::Tanh,
        "sigmoid" => Op::Sigmoid,
        "silu" => Op::Silu,
        "log" => Op::Log,
        "erf" => Op::Erf,
        "gelu" => Op::Gelu,
        "sum" => Op::Reduce(Reduction::Sum),
        "prod" => Op::Reduce(Reduction::Prod),
        "amax" => Op::Reduce(Reduction::Max),
        "amin" => Op::Reduce(Reduction::Min),
        other => return Err(PyValueError::new_err(format!("no primitive is called {other}"))),
    })
}

fn combine(name: &Bound<PyAny>) -> PyResult<Combine> {
    Ok(match name.extract::<String>()?.as_str() {
        "set" => Combine::Set,
        "add" => Combine::Add,
        "mul" => Combine::Mul,
        "max" => Combine::Max,
        "min" => Combine::Min,
        "divide" => Combine::Divide,
        other => return Err(PyValueError::new_err(format!("no way to combine is called {other}"))),
    })
}

/// Keeps the vector's memory: allocating a pass's vectors anew was a tenth of a small call.
fn refill<T>(vector: &mut Vec<T>, values: impl Iterator<Item = T>) {
    vector.clear();
    vector.extend(values);
}

impl Pass {
    /// All of it that depends on no size.
    pub fn blank(&self, dtypes: &[DType]) -> expressions::Pass {
        let plain = kernels::Pass {
            shape: Vec::new(),
            target: self.target.blank(dtypes),
            factors: self.factors.iter().map(|factor| factor.blank(dtypes)).collect(),
            combine: self.combine,
        };
        let segments = self.segments.as_ref().map(|access| access.blank(dtypes));
        expressions::Pass { segments, ..plain.into() }
    }

    /// Gives what [`Self::blank`] made the sizes of these `results`, in place of any earlier ones.
    pub fn fill(&self, pass: &mut expressions::Pass, results: &[i64]) {
        let plain = &mut pass.plain;
        refill(&mut plain.shape, self.shape.iter().map(|extent| extent.given(results) as usize));
        self.target.fill(&mut plain.target, results);
        zip(&self.factors, &mut plain.factors).for_each(|(own, to)| own.fill(to, results));
        zip(&self.segments, &mut pass.segments).for_each(|(own, to)| own.fill(to, results));
        refill(&mut pass.expression, self.expression.iter().map(|node| node.given(results)));
        refill(&mut pass.windows, self.windows.iter().map(|window| window.given(results)));
        let limits = (self.factors.iter().enumerate())
            .flat_map(|(k, factor)| factor.windows.iter().map(move |w| (k, w.given(results))));
        refill(&mut pass.limits, limits);
        let reduced = (0..self.reduced.len()).filter(|&k| self.reduced[k].given(results) != 0);
        refill(&mut pass.reduced, reduced);
    }
}

impl Node {
    fn given(&self, results: &[i64]) -> expressions::Node {
        let words = [0, 1, 2].map(|k| self.args.get(k).map_or(0, |word| word.given(results)));
        let positions = words.map(|word| word as usize);
        let (op, operands) = match self.op {
            Op::Load(_) => (Op::Load(positions[0]), 0),
            Op::Inside(_) => (Op::Inside(positions[0]), 0),
            Op::Constant(_) => (Op::Constant([words[0], words[1]]), 0),
            op => (op, self.args.len()),
        };
        expressions::Node::new(op, self.dtype, &positions[..operands])
    }
}

impl Window {
    fn given(&self, results: &[i64]) -> expressions::Window {
        let [start, stop] = [self.start, self.stop].map(|edge| edge.given(results) as usize);
        expressions::Window { axis: self.axis, range: start..stop }
    }
}

impl Access {
    fn blank(&self, dtypes: &[DType]) -> kernels::Access {
        let lookups = self.lookups.iter().map(|lookup| kernels::Lookup {
            slot: lookup.slot,
            dtype: dtypes[lookup.slot],
            offset: 0,
            strides: Vec::new(),
            digits: Vec::new(),
            wrap: lookup.wrap,
        });
        kernels::Access {
            slot: self.slot,
            dtype: dtypes[self.slot],
            offset: 0,
            strides: Vec::new(),
            lookups: lookups.collect(),
            flip: Flip { conj: self.conj, neg: self.neg },
        }
    }

    fn fill(&self, access: &mut kernels::Access, results: &[i64]) {
        let value = |number: &Number| number.given(results) as isize;
        access.offset = value(&self.offset);
        refill(&mut access.strides, self.strides.iter().map(value));
        for (own, lookup) in zip(&self.lookups, &mut access.lookups) {
            lookup.offset = value(&own.offset);
            refill(&mut lookup.strides, own.strides.iter().map(value));
            refill(
                &mut lookup.digits,
                own.digits.iter().map(|(n, s)| (value(n) as usize, value(s))),
            );
        }
    }
}
