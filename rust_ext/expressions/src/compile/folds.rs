//! The steps of reductions.

use stridebench_kernels::DType;
use stridebench_kernels::axes::LINE;

use super::{Compiler, FORM, Place, Stage, Value};
use crate::kernels::{self, LANES};
use crate::nest::{COLUMN, GROUP, ROW, SWEEP};
use crate::step::{Detail, Folding, PARTIALS, Rough, STRIDED, Span, Step, View};
use crate::{Op, Reduction, held};

/// Folding a row of fewer points costs about as much as reading it.
const SHORT_ROW: usize = 128;

impl Compiler<'_> {
    /// Adds a stage for each round of reductions, and starts the last, which has none.
    pub(super) fn stages(&mut self) {
        let nodes = &self.pass.expression;
        // The rounds that each node waits for.
        let mut rounds: Vec<usize> = Vec::with_capacity(nodes.len());
        for node in nodes {
            let before = node.operands().iter().map(|&k| rounds[k]).max().unwrap_or(0);
            rounds.push(before + usize::from(matches!(node.op, Op::Reduce(_))));
        }
        for round in 1..=rounds[nodes.len() - 1] {
            for at in (0..nodes.len()).filter(|&at| rounds[at] == round) {
                if matches!(nodes[at].op, Op::Reduce(_)) {
                    self.folded[at] = Some(self.fold(at));
                }
            }
            self.code.stages.push(Stage::default());
            self.values.iter_mut().for_each(|value| _ = value.take_if(|v| v.varies & SWEEP != 0));
            self.fitted.retain(|known| known.2.varies & SWEEP == 0);
        }
    }

    /// The steps of the reduction at this node, which leave a value of its accumulators' type.
    pub(super) fn fold(&mut self, at: usize) -> Value {
        let (node, level, reduced) =
            (self.pass.expression[at], self.machine.level, self.nest.reduced);
        let (Op::Reduce(reduction), &[operand]) = (node.op, node.operands()) else {
            unreachable!("the caller passes a reduction");
        };
        let (source, mut rows) = (self.pass.expression[operand], None);
        // Terms that arithmetic has rounded, or that are many, lose nothing to two more roundings.
        let is_given = matches!((source.op, source.dtype), (Op::Load(_), DType::F32));
        let terms = match reduced & COLUMN {
            0 => self.pass.reduced.iter().map(|&k| self.pass.plain.shape[k]).product(),
            _ => self.columns,
        };
        let is_rough = (reduction, held(node.dtype)) == (Reduction::Sum, DType::F32)
            && (reduced & COLUMN != 0 || self.columns >= 4 * LANES)
            && kernels::blocks(level).is_some()
            && (!is_given || terms >= 2 * SHORT_ROW);
        let squares =
            is_rough && source.op == Op::Mul && source.operands()[0] == source.operands()[1];
        if let (Op::Load(factor), ROW, None) = (source.op, reduced, self.values[operand]) {
            rows = self.indexed_rows(factor);
        }
        let is_rough = is_rough && rows.is_none();
        let value = match source.op {
            _ if rows.is_some() => {
                let view = View { step: (LANES * source.dtype.size()) as isize, ..View::default() };
                Value { view, varies: self.full, dtype: source.dtype }
            }
            _ if squares => self.value(source.operands()[0]),
            Op::Load(factor) if self.values[operand].is_none() => {
                let value = self.load(factor, true);
                *self.values[operand].insert(value)
            }
            _ => self.value(operand),
        };
        let (dtype, from) = (held(node.dtype), self.fit(value, self.full));
        let (wide, across) = (kernels::accumulator(reduction, dtype), reduced & COLUMN != 0);
        let varies = (self.full & !reduced) | GROUP;
        let (length, size) = (self.length(varies), wide.size());
        // Across the columns, each row has an accumulator, or they all share one.
        let pitch = if varies & ROW == 0 { 0 } else { size as isize };
        let result = Value { view: self.buffer(varies, size), varies, dtype: wide };
        let sums = [View { pitch, ..result.view }, View { pitch, ..self.room(length, size, true) }];
        let step = |dtype, across, span, from, [out, errors]: [View; 2], first, last| Step {
            kernel: kernels::fold(reduction, dtype, across, level),
            span,
            out,
            args: [from, errors, View::default()],
            detail: Detail::Fold(Folding { first, last, rough: None, rows: None, shuffled: None }),
        };
        // With no rows, a step only starts or ends its accumulators.
        let bound = |sums, length, first: bool| {
            step(wide, false, Span::Fixed(0, length), View::default(), sums, first, !first)
        };
        let is_flat = self.is_flat(&from) && self.columns == self.nest.whole[1];
        let span = if reduced == FORM && is_flat { Span::Flat } else { Span::Grid };
        let shuffled = match source.op {
            Op::Load(factor)
                if self.is_far()
                    && self.nest.columns.strides[factor + 1]
                        == (self.rows * source.dtype.size()) as isize
                    && self.rows > 1 =>
            {
                Some(STRIDED + factor + 1)
            }
            _ => None,
        };
        // On Zen 5, prefetches slowed sums of up to 4 MB by a fifth, and sped up those of 16 MB.
        let fetches = self.nest.footprints.iter().sum::<usize>() > self.machine.llc / 4;
        let mut sweeping = |is_whole| {
            let (first, last, rows) = (is_whole, is_whole, rows.take());
            let rough = is_rough.then_some(Rough { squares, is_bf16: false, fetches });
            let detail = Detail::Fold(Folding { first, last, rough, rows, shuffled });
            Step { detail, ..step(dtype, across, span, from, sums, first, last) }
        };
        self.charge(self.full | GROUP | SWEEP, super::STEP_COST);
        if self.place(varies) == Place::Tile {
            self.stage().sweep.push(sweeping(true));
            return result;
        }

        let tiles =
            self.nest.sweep.iter().map(|each| each.axis.extent).product::<usize>() / self.chunks;
        let is_short =
            self.columns < if across { SHORT_ROW } else { 4 * LANES } && self.full == FORM;
        let wastes_lanes = is_short && !squares && (across || !self.columns.is_multiple_of(LANES));
        if wastes_lanes
            && is_flat
            && span == Span::Grid
            && tiles >= 4
            && self.pass.segments.is_none()
        {
            // Each point of the tile has an accumulator, so short rows are folded only once.
            let points = self.rows * self.columns;
            let each = [(); 2].map(|()| self.room(points, size, true));
            let stage = self.stage();
            stage.open.push(bound(each, points, true));
            stage.sweep.push(step(dtype, false, Span::Flat, from, each, false, false));
            stage.close.push(bound(each, points, false));
            stage.close.push(step(wide, across, Span::Grid, each[0], sums, true, true));
        } else {
            let stage = self.stage();
            stage.open.push(bound(sums, length, true));
            stage.sweep.push(sweeping(false));
            stage.close.push(bound(sums, length, false));
        }
        if self.chunks > 1 {
            let offset = self.code.partial_bytes as isize;
            self.code.partial_bytes += (length * size).next_multiple_of(LINE);
            let partial = View { entry: PARTIALS, offset, ..result.view };
            let (kernel, span) = (kernels::copy(size, level), Span::Fixed(1, length));
            let args = [result.view, View::default(), View::default()];
            let merge =
                step(wide, false, Span::Fixed(self.chunks, length), partial, sums, true, true);
            self.stage().close.push(Step {
                kernel,
                span,
                out: partial,
                args,
                detail: Detail::None,
            });
            self.stage().merge.push(merge);
            let pitch = self.code.partial_bytes as isize;
            let merges = self.code.stages.iter_mut().flat_map(|stage| &mut stage.merge);
            merges.for_each(|step| step.args[0].pitch = pitch);
        }
        result
    }
}
