//! Gives each pass of a program to the engine that suits it.

use std::fmt;

use smallvec::SmallVec;
use stridebench_kernels::axes::{Axis, LINE};
use stridebench_kernels::index::{Check, Index};
use stridebench_kernels::{
    self as kernels, Combine, DType, IndexError, Level, Machine, Origin, Slots,
};

use crate::bags::Bags;
use crate::shares::Shared;
use crate::{Pass, cells, rewrite};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Index(IndexError),
    /// The segment of this row starts too early or too late.
    Segment {
        row: usize,
        start: i64,
        entries: usize,
    },
}

impl From<IndexError> for Error {
    fn from(error: IndexError) -> Self {
        Self::Index(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Index(error) => error.fmt(f),
            Self::Segment { row, start, entries } => write!(
                f,
                "offset {row} is {start}; offsets must start at 0, never fall, and not pass {entries}"
            ),
        }
    }
}

impl std::error::Error for Error {}

/// How to run passes in order. It depends on layouts alone, so it serves any tensors that have them.
pub struct Program(Vec<Task>);

enum Task {
    /// A copy or a product, which has kernels of its own.
    Plain(kernels::Plan),
    Expression(Box<Shared>),
    Bags(Box<Bags>),
    Check(Level, Box<Check>),
    /// A program with one more slot, which holds this many `f32`.
    Widened {
        slot: usize,
        elements: usize,
        program: Program,
    },
}

impl Program {
    /// The passes must be such as `runners/ops/verify.py` accepts.
    ///
    /// # Panics
    /// If a pass is empty, or a primitive is not defined for the type of its operands.
    pub fn new(passes: &[Pass], machine: &Machine) -> Self {
        let (mut program, mut done) = (Self(Vec::with_capacity(passes.len())), 0);
        while let (earlier, rest @ [pass, ..]) = passes.split_at(done) {
            // A target that an earlier pass wrote is not spared if an index is out of range.
            let spares =
                earlier.iter().all(|other| other.plain.target.slot != pass.plain.target.slot);
            let taken = if is_narrow_mean(rest) { 4 } else { 1 };
            program.add(&rest[..taken], spares, machine);
            done += taken;
        }
        program
    }

    /// `passes` are one pass, or the four of a mean of 16-bit floats.
    fn add(&mut self, passes: &[Pass], spares: bool, machine: &Machine) {
        let (pass, count) = (&passes[0], passes.get(1).and_then(first_count));
        if is_plain(pass)
            && !is_large_transpose(&pass.plain, machine)
            && count.is_some() == (passes.len() > 1)
        {
            return self.0.push(Task::Plain(kernels::Plan::of(
                &pass.plain,
                count,
                spares,
                machine,
            )));
        }
        if passes.len() > 1 || rewrite::needs_widening(pass) {
            let (slot, elements, passes) = rewrite::widened(passes);
            let program = Self::new(&passes, machine);
            return self.0.push(Task::Widened { slot, elements, program });
        }
        if let Some(bags) = Bags::new(pass, machine) {
            return self.0.push(Task::Bags(Box::new(bags)));
        }
        if spares && !pass.plain.target.lookups.is_empty() {
            self.0.extend(checks(pass).map(|check| Task::Check(machine.level, Box::new(check))));
        }
        cells::split(&rewrite::spelt_out(pass), &mut |cell| {
            self.0.push(
                match rewrite::as_copy(cell)
                    .filter(|copy| is_plain(copy) && !is_large_transpose(&copy.plain, machine))
                {
                    Some(copy) => Task::Plain(kernels::Plan::of(&copy.plain, None, false, machine)),
                    None => Task::Expression(Box::new(Shared::new(cell, machine))),
                },
            );
        });
    }

    /// Runs the passes. A target that has lookups is untouched if any index is out of range.
    ///
    /// # Safety
    /// As [`kernels::Plan::run`], for each pass.
    pub unsafe fn run(&self, slots: Slots) -> Result<(), Error> {
        for task in &self.0 {
            // SAFETY: the caller's promise. A widened program writes its slot before it reads it.
            unsafe {
                match task {
                    Task::Plain(plan) => plan.run(slots)?,
                    Task::Expression(plan) => plan.run(slots)?,
                    Task::Bags(bags) => bags.run(slots)?,
                    Task::Check(level, check) => check.run(*level, slots)?,
                    Task::Widened { slot, elements, program } => {
                        let mut wide = Vec::<f32>::with_capacity(*elements);
                        let mut more = SmallVec::<[_; 8]>::from_slice(&slots.0[..*slot]);
                        more.push(wide.as_mut_ptr().cast());
                        program.run(Slots(&more))?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Whether it is a copy or a product that walks every operand forwards.
fn is_plain(pass: &Pass) -> bool {
    let forwards = |strides: &[isize]| strides.iter().all(|&stride| stride >= 0);
    pass.expression.is_empty()
        && pass.plain.accesses().all(|access| forwards(&access.strides))
        && pass.lookups().all(|(_, l)| forwards(&l.strides) && l.digits.iter().all(|d| d.1 >= 0))
}

/// Whether it copies a transposed matrix, from beyond the cache, to rows that are whole lines or
/// very few. The expression engine's tiles stream those a fifth quicker on Zen 5.
fn is_large_transpose(pass: &kernels::Pass, machine: &Machine) -> bool {
    let (&[rows, columns], [factor], target) = (&pass.shape[..], &pass.factors[..], &pass.target)
    else {
        return false;
    };
    let size = target.dtype.size();
    (pass.combine == Combine::Set && pass.accesses().all(|access| access.lookups.is_empty()))
        && (size == 4
            && machine.level.shuffles_quickly()
            && machine.outgrows_cache(2 * rows * columns * size))
        && (target.strides[1] == 1 && factor.strides[0] == 1 && factor.strides[1] > 1)
        && (rows <= 8
            || (columns >= 64 && (target.strides[0] as usize * size).is_multiple_of(LINE)))
}

/// Whether `passes` start with a mean of 16-bit floats (see [`Combine::Divide`]), whose sums must
/// not be rounded before they are divided.
fn is_narrow_mean(passes: &[Pass]) -> bool {
    use Combine::{Add, Divide, Set};
    passes.first_chunk::<4>().is_some_and(|passes| {
        let all @ [sum, fill, tally, divide] = passes.each_ref().map(|pass| &pass.plain);
        all.map(|pass| pass.combine) == [Add, Set, Add, Divide]
            && matches!(sum.target.dtype, DType::F16 | DType::Bf16)
            && [tally.target.slot, divide.factors[0].slot] == [fill.target.slot; 2]
            && divide.target.slot == sum.target.slot
    })
}

/// Where the value is with which a pass fills a mean's counts.
fn first_count(fill: &Pass) -> Option<Origin> {
    let start = fill.plain.factors.first().filter(|_| fill.expression.is_empty())?;
    start.lookups.is_empty().then(|| Origin::new(start.slot, start.offset, start.dtype))
}

/// A scan of every index that the pass reads.
fn checks(pass: &Pass) -> impl Iterator<Item = Check> {
    pass.lookups().map(|(access, lookup)| {
        let (mut index, size) = (Index::new(lookup, access, 0, 1), lookup.dtype.size() as isize);
        let axis = |(&extent, stride): (&usize, &isize)| Axis::new(extent, [stride * size]);
        let mut axes: Vec<_> = pass.plain.shape.iter().zip(&lookup.strides).map(axis).collect();
        for window in pass.limits_of(access) {
            let axis = &mut axes[window.axis];
            axis.extent = window.range.len();
            index.origin = index.origin.moved(window.range.start as isize * axis.strides[0]);
        }
        Check::new(&index, &axes)
    })
}
