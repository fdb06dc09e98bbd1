//! The steps that read the factors and write the target.

use stridebench_kernels::axes::LINE;
use stridebench_kernels::{Combine, DType};

use super::{Compiler, FORM, Value};
use crate::kernels;
use crate::nest::{GROUP, SWEEP};
use crate::operand::Operand;
use crate::step::{Detail, STRIDED, Span, View};
use crate::{Op, held, rewrite};

impl Compiler<'_> {
    /// `for_fold` says that its first reader is a reduction, which prefetches by itself.
    pub(super) fn load(&mut self, factor: usize, for_fold: bool) -> Value {
        let (access, level) = (&self.pass.plain.factors[factor], self.machine.level);
        let (dtype, varies) = (access.dtype, self.variation(factor + 1));
        let mut operand = self.operand(factor + 1, varies);
        self.charge(varies, if operand.indices[1].is_empty() { operand.size } else { LINE / 2 });
        let may_stay = for_fold || !operand.fetches;
        let mut value = match (self.in_place(&operand, dtype), self.direction(&operand)) {
            (Some(view), _) if may_stay => Value { view, varies, dtype },
            (_, Some(step)) => {
                operand.dense &= step > 0;
                operand.source = self.source(&operand, dtype);
                self.lengthen(&mut operand, factor + 1);
                let kernel = kernels::read(dtype, step < 0, level);
                self.emit(kernel, varies, dtype, &[], Detail::Memory(operand))
            }
            (_, None) if self.has_near_bytes(&operand) => {
                self.emit(kernels::pick_bytes(level), varies, dtype, &[], Detail::Memory(operand))
            }
            (_, None) => {
                self.plan_moves(&mut operand, factor + 1);
                let view = self.buffer(varies, dtype.size());
                let kernel = kernels::gather(dtype.size());
                self.push(kernel, varies, view, &[], Detail::Memory(operand));
                let raw = Value { view, varies, dtype };
                if dtype == held(dtype) {
                    raw
                } else {
                    self.map(kernels::widen(dtype, level), &[raw], dtype, 0)
                }
            }
        };
        if access.flip.conj {
            value = self.apply(Op::Conj, &[value], dtype);
        }
        if access.flip.neg {
            value =
                self.apply(Op::Neg, &[value], if dtype.size() == 1 { DType::I32 } else { dtype });
        }
        self.cast(value, dtype)
    }

    /// A factor whose rows a reduction can read where its indices put them.
    pub(super) fn indexed_rows(&mut self, factor: usize) -> Option<Box<Operand>> {
        let (access, varies) = (&self.pass.plain.factors[factor], self.variation(factor + 1));
        let operand = self.operand(factor + 1, varies);
        let is_plain =
            access.dtype == held(access.dtype) && !access.flip.any() && operand.limits.is_empty();
        let in_lines =
            self.direction(&operand).is_some_and(|step| step > 0) && varies & FORM == FORM;
        let fits = is_plain && in_lines && !operand.indices[0].is_empty();
        self.charge(varies, usize::from(fits) * 2 * operand.size);
        fits.then_some(operand)
    }

    pub(super) fn inside(&mut self, window: usize) -> Value {
        let limit = self.limit(&self.pass.windows[window]);
        let (kernel, varies) =
            (kernels::leaf(self.machine.level), self.nest.variation(limit.entry - STRIDED));
        self.emit(kernel, varies, DType::Bool, &[], Detail::Window(limit))
    }

    pub(super) fn store(&mut self, value: Value) {
        let (plain, level) = (&self.pass.plain, self.machine.level);
        let (dtype, reduced) = (plain.target.dtype, &self.pass.reduced);
        let moves = reduced.iter().any(|&k| plain.target.strides[k] != 0 && plain.shape[k] > 1);
        let varies = match reduced.is_empty() || moves {
            true => self.full | GROUP | SWEEP,
            false => (self.full & !self.nest.reduced) | GROUP,
        };
        let mut value = self.cast(value, if dtype == DType::Bool { dtype } else { held(dtype) });
        let mut operand = self.operand(0, varies);
        self.charge(varies, if operand.indices[1].is_empty() { operand.size } else { LINE / 2 });
        let in_lines = self.direction(&operand).is_some_and(|step| step > 0);
        self.code.streams = in_lines && self.streams(&operand);

        if let Some(view) = self.in_place(&operand, dtype)
            && (plain.combine == Combine::Set && !self.code.streams && !operand.fetches)
            && value.varies & FORM == varies & FORM
            && let is_flat = self.is_flat(&view)
            && let Some(step) = self.steps(varies).last_mut()
            && (step.out == value.view && matches!(step.detail, Detail::Lanes(_)))
        {
            step.out = view;
            if step.span == Span::Flat && !is_flat {
                step.span = Span::Grid;
            }
            return;
        }
        let kernel = match rewrite::joining(plain.combine) {
            Some(op) => kernels::combine(op, dtype, in_lines, level),
            None if in_lines => {
                // A chain streams only rows that are long, or that start with a line.
                let bytes = self.columns * operand.size;
                let is_skewed = self.code.streams
                    && !bytes.is_multiple_of(LINE)
                    && self.stage().sweep.last().is_some_and(|step| step.span == Span::Grid);
                operand.source =
                    self.source(&operand, dtype).filter(|_| !(is_skewed && operand.dense));
                kernels::write(dtype, level)
            }
            None => {
                let is_dense = value.varies & FORM == varies & FORM && self.is_flat(&value.view);
                if dtype != held(dtype) || !is_dense {
                    let (from, out) =
                        (self.fit(value, varies & FORM), self.buffer(varies, dtype.size()));
                    self.push(kernels::narrow(dtype, level), varies, out, &[from], Detail::None);
                    if varies & FORM == FORM && !self.is_flat(&from) {
                        self.last_step(varies).span = Span::Grid;
                    }
                    value = Value { view: out, varies, dtype };
                }
                self.plan_moves(&mut operand, 0);
                kernels::scatter(dtype.size())
            }
        };
        let from = self.fit(value, varies & FORM);
        operand.dense &= self.is_flat(&from);
        if in_lines && self.is_flat(&from) {
            self.lengthen(&mut operand, 0);
        }
        self.push(kernel, varies, View::default(), &[from], Detail::Memory(operand));
    }

    pub(super) fn is_far(&self) -> bool {
        self.machine.outgrows_cache(self.nest.footprints.iter().sum())
    }

    fn streams(&self, target: &Operand) -> bool {
        let (plain, bytes) = (&self.pass.plain, self.columns * target.size);
        // A target that is also a factor is in the cache already, where streaming gains nothing.
        let is_read = plain.factors.iter().any(|factor| factor.slot == plain.target.slot);
        // The partial lines beside gaps go through the cache, so they must be few.
        let in_lines = target.dense || bytes >= 8 * LINE || bytes.is_multiple_of(LINE);
        let is_large = self.nest.footprints[0] > self.machine.llc / 8;
        plain.combine == Combine::Set
            && self.is_far()
            && is_large
            && in_lines
            && !is_read
            && target.varies[1]
    }
}
