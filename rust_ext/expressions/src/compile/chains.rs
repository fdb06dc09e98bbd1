//! Joins a tile's steps into chains, with the reads and the write that they can do themselves.

use stridebench_kernels::DType;
use stridebench_kernels::axes::LINE;

use super::{COLUMN, Compiler};
use crate::Op;
use crate::chain::{Binary, Chain, Code, Format, Link, PAIR_WORDS, PAIRS, Place, Source};
use crate::kernels::{self, LANES};
use crate::step::{Detail, Entry, Folding, SCRATCH, Span, Step, View};

/// What a chain does for a primitive on operands of this dtype.
pub fn code(op: Op, dtype: DType) -> Option<Code> {
    let binary = match op {
        Op::Add => Binary::Add,
        Op::Sub => Binary::Sub,
        Op::Mul => Binary::Mul,
        Op::Div => Binary::Div,
        Op::Maximum => Binary::Maximum,
        Op::Minimum => Binary::Minimum,
        Op::Where => Binary::TakeUnless,
        Op::Neg | Op::Abs | Op::Sqrt | Op::Exp | Op::Tanh | Op::Sigmoid | Op::Silu | Op::Gelu => {
            return (dtype == DType::F32).then_some(Code::Unary(op));
        }
        _ => return None,
    };
    match (dtype, op) {
        (DType::F32, _) | (DType::C64, Op::Add | Op::Sub) => Some(Code::Single(binary)),
        (_, Op::Where) => None,
        (DType::F64, _) | (DType::C128, Op::Add | Op::Sub) => Some(Code::Double(binary)),
        _ => None,
    }
}

/// The same with its operands the other way round.
fn swapped(code: Code) -> Code {
    let turned = |binary| match binary {
        Binary::Sub => Binary::SubFrom,
        Binary::Div => Binary::DivInto,
        Binary::TakeUnless => Binary::TakeIf,
        other => other,
    };
    match code {
        Code::Single(binary) => Code::Single(turned(binary)),
        Code::Double(binary) => Code::Double(turned(binary)),
        other => other,
    }
}

fn is_same(a: &View, b: &View) -> bool {
    (a.entry, a.offset) == (b.entry, b.offset)
}

fn reads(step: &Step, value: &View) -> bool {
    step.args.iter().any(|view| is_same(view, value))
}

/// Whether a step is a sum that can read its terms from there.
fn sums(step: &Step, source: Source) -> bool {
    matches!(step.detail, Detail::Fold(Folding { rough: Some(_), .. }))
        && matches!(source.format, Format::Words | Format::Bf16)
}

impl Compiler<'_> {
    pub(super) fn join_chains(&mut self) {
        let Some(kernel) = kernels::blocks(self.machine.level) else { return };
        for stage in 0..self.code.stages.len() {
            let steps = std::mem::take(&mut self.code.stages[stage].sweep);
            self.code.stages[stage].sweep = self.joined(steps, kernel);
        }
    }

    fn is_full(&self, step: &Step) -> bool {
        matches!(step.span, Span::Flat | Span::Grid)
            || (step.span == Span::Columns && self.full == COLUMN)
    }

    /// What a step would be as a link, and the words of its elements.
    fn link(&self, step: &Step) -> Option<(Code, usize)> {
        let words = |view: &View| view.step as usize / (4 * LANES);
        match &step.detail {
            _ if !self.is_full(step) => None,
            Detail::Lanes(code) => Some(((*code)?, words(&step.out))),
            Detail::Memory(operand) if step.out == View::default() => {
                operand.source.map(|_| (Code::Store, operand.size.div_ceil(4)))
            }
            _ => None,
        }
    }

    fn joined(&mut self, mut steps: Vec<Step>, kernel: Entry) -> Vec<Step> {
        // A read is left to its readers, if they are all links or sums.
        let mut sources = Vec::new();
        for step in &steps {
            if let Detail::Memory(operand) = &step.detail
                && let Some(source) = operand.source
                && step.out != View::default()
                && steps.iter().all(|other| {
                    !reads(other, &step.out) || self.link(other).is_some() || sums(other, source)
                })
                && self.is_full(step)
            {
                sources.push((step.out, source));
            }
        }
        steps.retain(|step| sources.iter().all(|source| source.0 != step.out));
        for at in 0..steps.len() {
            let Some(&(value, source)) = sources.iter().find(|source| reads(&steps[at], &source.0))
            else {
                continue;
            };
            // A chain has more work to hide the prefetches behind.
            let is_alone =
                steps.iter().all(|other| !reads(other, &value) || self.link(other).is_none());
            if let Step {
                detail: Detail::Fold(Folding { rough: Some(rough), .. }),
                args,
                span,
                ..
            } = &mut steps[at]
            {
                (rough.is_bf16, rough.fetches) =
                    (source.format == Format::Bf16, is_alone && rough.fetches);
                args[0] = source.view;
                if !self.is_flat(&source.view) {
                    *span = Span::Grid;
                }
            }
        }
        let mut readers = vec![0; self.buffers.len()];
        for view in steps.iter().flat_map(|step| &step.args).filter(|view| view.entry == SCRATCH) {
            readers[view.offset as usize] += 1;
        }

        let (mut done, mut open) = (Vec::with_capacity(steps.len()), Vec::new());
        for step in steps {
            let words = self.link(&step).map(|link| link.1);
            // Any other step goes before the open chain, unless it needs a result of that.
            let closes = match words {
                Some(_) => {
                    open.first().and_then(|first| self.link(first)).map(|link| link.1) != words
                }
                None => open.iter().any(|member| reads(&step, &member.out)),
            };
            if closes {
                done.extend(self.chain(std::mem::take(&mut open), &mut sources, &readers, kernel));
            }
            if words.is_some() { open.push(step) } else { done.push(step) }
        }
        done.extend(self.chain(open, &mut sources, &readers, kernel));
        done
    }

    /// One step for these. `sources` are the values that are not in their buffers.
    fn chain(
        &mut self,
        mut members: Vec<Step>,
        sources: &mut Vec<(View, Source)>,
        readers: &[usize],
        kernel: Entry,
    ) -> Option<Step> {
        let words = self.link(members.first()?)?.1;
        if members.len() == 1 && !sources.iter().any(|source| reads(&members[0], &source.0)) {
            return members.pop();
        }
        let (mut links, mut held) = (Vec::with_capacity(2 * members.len()), None);
        for (at, step) in members.iter().enumerate() {
            let (mut code, _) = self.link(step)?;
            let [mut x, mut y, condition] = step.args;
            let is_binary = matches!(code, Code::Single(_) | Code::Double(_));
            if is_binary && held.is_some_and(|held| is_same(&held, &y) && !is_same(&held, &x)) {
                (x, y, code) = (y, x, swapped(code));
            }
            if !held.is_some_and(|held| is_same(&held, &x)) {
                links.push(link(Code::Single(Binary::Take), source(x, sources)));
            }
            links.push(match &step.detail {
                Detail::Memory(target) => {
                    Link { streams: self.code.streams, ..link(code, target.source?) }
                }
                _ if is_binary && !is_same(&x, &y) => link(code, source(y, sources)),
                _ => link(
                    code,
                    Source { view: View::default(), format: Format::Own, fetches: false },
                ),
            });
            links.last_mut()?.condition.view = condition;
            if code == Code::Store {
                continue;
            }

            held = Some(step.out);
            let uses = |steps: &[Step]| {
                steps.iter().flat_map(|s| &s.args).filter(|v| is_same(v, &step.out)).count()
            };
            let later = &members[at + 1..];
            if step.out.entry != SCRATCH || readers[step.out.offset as usize] > uses(later) {
                links.push(link(Code::Store, source(step.out, sources)));
            } else if uses(later.get(1..).unwrap_or_default()) > 0 {
                // A value that only this chain reads needs room for just one block.
                let view = View { pitch: 0, step: 0, ..self.room(PAIRS * PAIR_WORDS, 4, true) };
                sources.push((step.out, Source { view, format: Format::Words, fetches: false }));
                links.push(link(Code::Store, source(step.out, sources)));
            }
        }

        let views = || links.iter().flat_map(|link| [link.operand.view, link.condition.view]);
        let is_flat = self.full == COLUMN || views().all(|view| self.is_flat(&view));
        let is_ragged = !(self.columns * words).is_multiple_of(PAIRS * PAIR_WORDS);
        let goes_down = !is_flat
            && is_ragged
            && self.rows >= PAIRS
            && self.columns * words < 4 * PAIRS * PAIR_WORDS;
        for link in &mut links {
            let is_slot = link.format == Format::Words && link.operand.view.step == 0;
            for Place { view, leap } in [&mut link.operand, &mut link.condition] {
                view.step /= (LANES * words) as isize;
                *leap = if goes_down { view.pitch } else { view.step * PAIR_WORDS as isize };
            }
            if is_slot {
                link.operand.leap = 2 * LINE as isize;
            }
        }
        let (span, detail) = (
            if is_flat { Span::Flat } else { Span::Grid },
            Detail::Chain(Chain { links, words, goes_down }),
        );
        Some(Step { kernel, span, out: View::default(), args: [View::default(); 3], detail })
    }
}

/// Where a value is. Only its first reader prefetches it.
fn source(view: View, sources: &mut [(View, Source)]) -> Source {
    match sources.iter_mut().find(|source| is_same(&source.0, &view)) {
        Some((_, source)) => std::mem::replace(source, Source { fetches: false, ..*source }),
        None => Source {
            view,
            format: if view.step == 0 { Format::Splat } else { Format::Words },
            fetches: false,
        },
    }
}

fn link(code: Code, Source { view, format, fetches }: Source) -> Link {
    Link {
        code,
        format,
        fetches,
        streams: false,
        operand: Place { view, leap: 0 },
        condition: Place::default(),
    }
}
