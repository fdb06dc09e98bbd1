//! Turns an expression into steps.
//!
//! A value has an element only for the rows and columns that it varies with, and is computed in
//! the outermost loop that changes it. A row that is one tile is computed straight through. A longer
//! one is swept once for each *stage*: the reductions that need only those of earlier stages.

mod buffers;
mod chains;
mod folds;
mod memory;
mod operands;

use smallvec::SmallVec;
use stridebench_kernels::{DType, Machine};

use crate::kernels::{self, LANES};
use crate::nest::{COLUMN, GROUP, Nest, ROW, SWEEP};
use crate::step::{Detail, Entry, SCRATCH, Span, Step, View};
use crate::{Op, Pass, chain, held};
use buffers::Buffer;

const FORM: u8 = ROW | COLUMN;
/// In time, a step costs a point about as much as this many bytes of traffic in the cache.
const STEP_COST: usize = 1;
const MATHS_COST: usize = 8;

pub struct Code {
    /// What is the same in every tile.
    pub once: Vec<Step>,
    pub stages: Vec<Stage>,
    pub scratch_bytes: usize,
    /// The room for one chunk's partial results.
    pub partial_bytes: usize,
    pub traffic: usize,
    pub streams: bool,
}

/// Steps before a group's tiles, for each of them, and after them; and those that join the partial
/// results of its chunks. With no sweep loops, a group is one tile and there is only `sweep`.
#[derive(Default)]
pub struct Stage {
    pub open: Vec<Step>,
    pub sweep: Vec<Step>,
    pub close: Vec<Step>,
    pub merge: Vec<Step>,
}

#[derive(Clone, Copy, PartialEq)]
struct Value {
    view: View,
    /// The bits of what it varies with.
    varies: u8,
    dtype: DType,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Once,
    Group,
    Tile,
}

struct Compiler<'a> {
    pass: &'a Pass,
    nest: &'a Nest,
    machine: &'a Machine,
    chunks: usize,
    code: Code,
    /// Until they are allocated, the offset of a view in scratch memory is a position here.
    buffers: Vec<Buffer>,
    /// Each node's value, and each reduction's accumulators.
    values: Vec<Option<Value>>,
    folded: Vec<Option<Value>>,
    /// Values, a form that they were given, and the result.
    fitted: Vec<(Value, u8, Value)>,
    rows: usize,
    columns: usize,
    /// The form of a value that has an element for each point of a tile.
    full: u8,
}

pub fn compile(pass: &Pass, nest: &Nest, chunks: usize, machine: &Machine) -> Code {
    let (nodes, [rows, columns]) = (pass.expression.len(), nest.extents());
    let mut compiler = Compiler {
        pass,
        nest,
        machine,
        chunks,
        code: Code {
            once: Vec::new(),
            stages: vec![Stage::default()],
            scratch_bytes: 0,
            partial_bytes: 0,
            traffic: 0,
            streams: false,
        },
        buffers: vec![Buffer::NONE],
        values: vec![None; nodes],
        folded: vec![None; nodes],
        fitted: Vec::new(),
        rows,
        columns,
        full: if nest.rows.is_empty() { COLUMN } else { FORM },
    };
    if !nest.sweep.is_empty() {
        compiler.stages();
    }
    let value = compiler.value(nodes - 1);
    compiler.store(value);
    compiler.join_chains();
    let (mut code, shape) = (compiler.code, &pass.plain.shape);
    let points: usize = shape.iter().skip(pass.segments.iter().len()).product();
    code.traffic = code.traffic.saturating_mul(points);
    buffers::allocate(&mut code, &compiler.buffers);
    code
}

impl Compiler<'_> {
    fn value(&mut self, at: usize) -> Value {
        if let Some(value) = self.values[at] {
            return value;
        }
        let (node, level) = (self.pass.expression[at], self.machine.level);
        let value = match node.op {
            Op::Load(factor) => self.load(factor, false),
            Op::Inside(window) => self.inside(window),
            Op::Constant(bits) => {
                self.emit(kernels::leaf(level), 0, node.dtype, &[], Detail::Constant(bits))
            }
            Op::Count => {
                let varies = if self.pass.segments.is_some() { GROUP } else { 0 };
                self.emit(kernels::leaf(level), varies, node.dtype, &[], Detail::None)
            }
            Op::Cast => {
                let value = self.value(node.operands()[0]);
                self.cast(value, node.dtype)
            }
            Op::Reduce(_) => {
                let wide = self.folded[at].unwrap_or_else(|| self.fold(at));
                self.cast(wide, held(node.dtype))
            }
            op => {
                let mut operands: SmallVec<[_; 3]> =
                    node.operands().iter().map(|&k| self.value(k)).collect();
                if op == Op::Where {
                    operands.rotate_left(1);
                }
                self.apply(op, &operands, node.dtype)
            }
        };
        *self.values[at].insert(value)
    }

    fn apply(&mut self, op: Op, operands: &[Value], dtype: DType) -> Value {
        use Op::*;
        let taken = held(operands[0].dtype);
        if op == Conj && !matches!(taken, DType::C64 | DType::C128) {
            return operands[0];
        }
        let value = self.map(kernels::primitive(op, taken, self.machine.level), operands, dtype, 0);
        self.last_step(value.varies).detail = Detail::Lanes(chains::code(op, taken));
        if matches!(op, Exp | Sqrt | Rsqrt | Tanh | Sigmoid | Silu | Log | Erf | Gelu) {
            self.charge(value.varies, MATHS_COST);
        }
        value
    }

    fn cast(&mut self, mut value: Value, dtype: DType) -> Value {
        let (level, from, to) = (self.machine.level, held(value.dtype), held(dtype));
        if dtype == DType::Bool && value.dtype != dtype {
            return self.map(kernels::nonzero(from, level), &[value], dtype, 0);
        }
        let is_exact = [dtype, DType::Bool].contains(&value.dtype);
        // Complex numbers go to and from other types by way of the type of their parts.
        let part = |dtype| match dtype {
            DType::C64 => DType::F32,
            DType::C128 => DType::F64,
            real => real,
        };
        let is_direct = from == to || (part(from) != from && part(to) != to);
        for next in if is_direct { [to; 3] } else { [part(from), part(to), to] } {
            if held(value.dtype) != next {
                value =
                    self.map(kernels::convert(held(value.dtype), next, level), &[value], next, 0);
            }
        }
        if dtype != to && !is_exact {
            value = self.map(kernels::round(dtype, level), &[value], dtype, 0);
            self.last_step(value.varies).detail = Detail::Lanes(match dtype {
                DType::Bf16 => Some(chain::Code::RoundBf16),
                DType::F16 => Some(chain::Code::RoundF16),
                _ => None,
            });
        }
        // A value that a cast only widens is still known to fit its narrower dtype.
        if from == to && dtype == to { value } else { Value { dtype, ..value } }
    }

    /// A kernel that works lane by lane. The result varies with `form` at least.
    fn map(&mut self, kernel: Entry, operands: &[Value], dtype: DType, form: u8) -> Value {
        let varies = operands.iter().fold(form, |all, operand| all | operand.varies);
        let mut views = [View::default(); 3];
        for (view, &operand) in views.iter_mut().zip(operands) {
            *view = self.fit(operand, varies & FORM);
        }
        let value = self.emit(kernel, varies, dtype, &views, Detail::Lanes(None));
        if varies & FORM == FORM && !views.iter().all(|view| self.is_flat(view)) {
            self.last_step(varies).span = Span::Grid;
        }
        value
    }

    /// Whether a tile's rows may be read as one.
    fn is_flat(&self, view: &View) -> bool {
        view.pitch * LANES as isize == view.step * self.columns as isize
    }

    /// How a kernel that works on `form` reads a value that may vary with less.
    fn fit(&mut self, value: Value, form: u8) -> View {
        let (own, size) = (value.varies & FORM, held(value.dtype).size());
        // Rows that fill few lanes are worth writing out, so that kernels may join them.
        let is_narrow = self.columns < LANES;
        let is_kept =
            !self.columns.is_multiple_of(LANES) && self.place(value.varies) != Place::Tile;
        if own == form {
            return value.view;
        } else if own == COLUMN && !is_narrow && !is_kept {
            return View { pitch: 0, ..value.view };
        }
        let form = if own == 0 { 0 } else { form };
        if let Some(known) = self.fitted.iter().find(|known| (known.0, known.1) == (value, form)) {
            return known.2.view;
        }
        let (level, varies) = (self.machine.level, value.varies | form);
        let (kernel, span, view) = if own == COLUMN {
            (kernels::copy(size, level), Span::Grid, self.buffer(varies, size))
        } else if own == ROW && is_narrow {
            (kernels::spread(size, level), Span::Rows, self.buffer(varies, size))
        } else {
            let (rows, span) =
                if own == ROW { (self.rows, Span::Rows) } else { (1, Span::Fixed(1, 1)) };
            let pitch = if own == ROW { (LANES * size) as isize } else { 0 };
            let room = self.room(rows * LANES, size, self.place(varies) != Place::Tile);
            (kernels::spread(size, level), span, View { pitch, step: 0, ..room })
        };
        let args = [View { pitch: 0, ..value.view }, View::default(), View::default()];
        self.steps(varies).push(Step { kernel, span, out: view, args, detail: Detail::None });
        self.fitted.push((value, form, Value { view, varies, ..value }));
        view
    }

    /// A step that writes a new value.
    fn emit(
        &mut self,
        kernel: Entry,
        varies: u8,
        dtype: DType,
        args: &[View],
        detail: Detail,
    ) -> Value {
        let out = self.buffer(varies, held(dtype).size());
        self.push(kernel, varies, out, args, detail);
        Value { view: out, varies, dtype }
    }

    fn push(&mut self, kernel: Entry, varies: u8, out: View, views: &[View], detail: Detail) {
        let span = match varies & FORM {
            FORM => Span::Flat,
            ROW => Span::Rows,
            COLUMN => Span::Columns,
            _ => Span::Fixed(1, 1),
        };
        let mut args = [View::default(); 3];
        args[..views.len()].copy_from_slice(views);
        self.charge(varies, STEP_COST);
        self.steps(varies).push(Step { kernel, span, out, args, detail });
    }

    fn charge(&mut self, varies: u8, cost: usize) {
        if varies & COLUMN != 0 && self.place(varies) == Place::Tile {
            self.code.traffic += cost;
        }
    }

    fn place(&self, varies: u8) -> Place {
        match (self.nest.groups.is_empty(), self.nest.sweep.is_empty()) {
            (true, true) => Place::Tile,
            _ if varies & (GROUP | SWEEP) == 0 => Place::Once,
            (_, false) if varies & SWEEP == 0 => Place::Group,
            _ => Place::Tile,
        }
    }

    fn stage(&mut self) -> &mut Stage {
        self.code.stages.last_mut().expect("there is a stage from the start")
    }

    fn steps(&mut self, varies: u8) -> &mut Vec<Step> {
        match self.place(varies) {
            Place::Once => &mut self.code.once,
            Place::Group => &mut self.stage().open,
            Place::Tile => &mut self.stage().sweep,
        }
    }

    fn last_step(&mut self, varies: u8) -> &mut Step {
        self.steps(varies).last_mut().expect("one was just added")
    }

    /// The elements of a value in a whole tile.
    fn length(&self, varies: u8) -> usize {
        let extent = |bit: u8, extent| if varies & bit == 0 { 1 } else { extent };
        extent(ROW, self.rows) * extent(COLUMN, self.columns)
    }

    fn buffer(&mut self, varies: u8, size: usize) -> View {
        self.room(self.length(varies), size, self.place(varies) != Place::Tile)
    }

    fn room(&mut self, elements: usize, size: usize, lasts: bool) -> View {
        self.buffers.push(Buffer::new((elements + LANES) * size, lasts));
        let (pitch, step) = ((self.columns * size) as isize, (LANES * size) as isize);
        View { entry: SCRATCH, offset: self.buffers.len() as isize - 1, pitch, step }
    }
}
