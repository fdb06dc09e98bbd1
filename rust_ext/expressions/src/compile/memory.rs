//! The steps that read the factors and write the target.

use stridebench_kernels::axes::{Axis, LINE, Places};
use stridebench_kernels::index::Index;
use stridebench_kernels::pack::Mover;
use stridebench_kernels::{Access, Combine, DType};

use super::{Compiler, FORM, Value};
use crate::kernels::{self, LANES};
use crate::nest::{COLUMN, GROUP, ROW, SWEEP};
use crate::operand::{Limit, Operand, Placing};
use crate::step::{Detail, STRIDED, Span, Tile, View};
use crate::{Op, Window, held, rewrite};

/// A pass of fewer points does not repay planning a [`Mover`], which takes microseconds.
const FEWEST_MOVED: usize = 512;
/// Lines of fewer bytes, with gaps between them, are quicker to shuffle than to copy one by one.
const SHORT_LINE: usize = LINE / 2;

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
                let kernel = kernels::read(dtype, step < 0, level);
                self.emit(kernel, varies, dtype, &[], Detail::Memory(operand))
            }
            (_, None) => {
                self.plan_moves(&mut operand, factor + 1);
                let view = self.buffer(varies, dtype.size());
                let kernel = kernels::gather(dtype.size(), level);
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
            && (step.out == value.view && matches!(step.detail, Detail::Lanes))
        {
            step.out = view;
            if step.span == Span::Flat && !is_flat {
                step.span = Span::Grid;
            }
            return;
        }
        let kernel = match rewrite::joining(plain.combine) {
            Some(op) => kernels::combine(op, dtype, in_lines, level),
            None if in_lines => kernels::write(dtype, level),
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
                kernels::scatter(dtype.size(), level)
            }
        };
        let from = self.fit(value, varies & FORM);
        operand.dense &= self.is_flat(&from);
        self.push(kernel, varies, View::default(), &[from], Detail::Memory(operand));
    }

    fn is_far(&self) -> bool {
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

    /// What moves an access, numbered as in [`crate::Pass::lookups`].
    fn variation(&self, access: usize) -> u8 {
        let first = 1 + self.pass.plain.factors.len();
        let indices = self.pass.lookups().enumerate().filter(|(_, (owner, _))| *owner == access);
        let coordinates =
            self.pass.limits_of(access).map(|window| self.limit(window).entry - STRIDED);
        let strides = indices.map(|(k, _)| first + k).chain(coordinates).chain([access]);
        strides.fold(0, |all, stride| all | self.nest.variation(stride))
    }

    fn limit(&self, window: &Window) -> Limit {
        let (nest, tracked) = (self.nest, &self.nest.tracked);
        let position = tracked.iter().position(|&axis| axis == window.axis).expect("it is tracked");
        let stride = nest.columns.strides.len() - tracked.len() + position;
        let rows =
            nest.rows.last().map_or(0, |last| last.strides[stride]) * nest.inner_rows() as isize;
        Limit {
            entry: STRIDED + stride,
            range: window.range.start as isize..window.range.end as isize,
            steps: [rows, nest.columns.strides[stride]],
        }
    }

    fn operand(&self, number: usize, varies: u8) -> Box<Operand> {
        let (pass, nest) = (self.pass, self.nest);
        let access: &Access = pass.plain.accesses().nth(number).expect("the pass has it");
        let size = access.dtype.size();
        let placing = |stride: usize, still| {
            let (rows, columns) =
                (Places::of(&nest.rows, stride), Places::Even(nest.columns.strides[stride]));
            let (lines, points) = match varies & FORM {
                FORM => (rows, columns),
                COLUMN => (Places::Even(0), columns),
                ROW => (Places::Even(0), rows),
                _ => (Places::Even(0), Places::Even(still)),
            };
            Placing { entry: STRIDED + stride, lines, points }
        };
        let mut indices = [Vec::new(), Vec::new()];
        for (k, (_, lookup)) in
            pass.lookups().enumerate().filter(|(_, (owner, _))| *owner == number)
        {
            let stride = 1 + pass.plain.factors.len() + k;
            let placing = placing(stride, 0);
            let in_line = placing.points.step() != Some(0);
            indices[usize::from(in_line)].push((Index::new(lookup, number, stride, size), placing));
        }
        let own = placing(number, size as isize);
        let is_whole = varies & FORM == FORM
            && access.lookups.is_empty()
            && own.points.step() == Some(size as isize);
        let jumps = !access.lookups.is_empty() || own.points.step() != Some(size as isize);
        Box::new(Operand {
            size,
            dense: is_whole && own.lines.step() == Some((self.columns * size) as isize),
            own,
            indices,
            limits: pass.limits_of(number).map(|window| self.limit(window)).collect(),
            varies: [ROW, COLUMN].map(|bit| varies & bit != 0),
            fetches: nest.footprints[number] > self.machine.l2 && (jumps || self.is_far()),
            movers: Vec::new(),
            level: self.machine.level,
        })
    }

    /// The step between a line's points, if lines are contiguous and worth copying as they are.
    fn direction(&self, operand: &Operand) -> Option<isize> {
        let is_short = operand.varies == [true; 2] && self.columns * operand.size < SHORT_LINE;
        let shuffles = is_short
            && !operand.dense
            && self.may_move(operand)
            && self.machine.level.shuffles_quickly();
        let step = operand.own.points.step().filter(|step| step.unsigned_abs() == operand.size);
        step.filter(|_| operand.indices[1].is_empty() && !shuffles)
    }

    /// The operand's own memory, if kernels can use it as they would a buffer.
    fn in_place(&self, operand: &Operand, dtype: DType) -> Option<View> {
        let (size, Placing { entry, lines, points }) = (operand.size as isize, &operand.own);
        let is_plain = operand.indices.iter().all(Vec::is_empty) && operand.limits.is_empty();
        let fills_lanes = operand.varies != [true; 2] || operand.dense || self.columns >= LANES;
        let pitch =
            if operand.varies == [true; 2] { lines.step()? } else { self.columns as isize * size };
        (is_plain && fills_lanes && dtype == held(dtype) && points.step() == Some(size))
            .then_some(View { entry: *entry, offset: 0, pitch, step: LANES as isize * size })
    }

    fn may_move(&self, operand: &Operand) -> bool {
        let points: usize = self.pass.plain.shape.iter().product();
        operand.size > 1 && operand.indices.iter().all(Vec::is_empty) && points >= FEWEST_MOVED
    }

    /// Plans movers for a whole tile, and for those that the end of an axis cuts short.
    fn plan_moves(&self, operand: &mut Operand, number: usize) {
        // Points that meet in the target must be stored in order.
        if !self.may_move(operand) || (number == 0 && self.pass.may_meet()) {
            return;
        }
        let (nest, inner, size) = (self.nest, self.nest.inner_rows(), operand.size);
        let first = vec![0; STRIDED + nest.columns.strides.len()];
        let rows = [self.rows, nest.whole[0] * inner % self.rows];
        for (rows, columns) in
            rows.into_iter().flat_map(|n| [(n, self.columns), (n, nest.whole[1] % self.columns)])
        {
            let (tile, mut part) =
                (Tile { cursor: first.as_ptr(), rows, columns }, [0..rows, 0..columns]);
            for limit in operand.limits.iter().filter(|limit| limit.steps != [0; 2]) {
                // SAFETY: the cursor has every coordinate.
                unsafe { limit.clip(&tile, &mut part) };
            }
            let [rows, columns] = part.map(|range| range.len());
            let shape = match operand.varies {
                [true, true] => [rows, columns],
                [true, false] => [1, rows],
                [false, _] => [1, if operand.varies[1] { columns } else { 1 }],
            };
            if rows * columns == 0 || operand.movers.iter().any(|known| known.0 == shape) {
                continue;
            }
            let (mut axes, mut step) = (Vec::new(), size);
            let mut add = |axis: &Axis, extent| {
                let strides = [step as isize, axis.strides[number]];
                axes.push(Axis::new(
                    extent,
                    if number == 0 { [strides[1], strides[0]] } else { strides },
                ));
                step *= axis.extent;
            };
            if operand.varies[1] {
                add(&nest.columns, columns);
            }
            if let (true, Some((last, faster))) = (operand.varies[0], nest.rows.split_last()) {
                faster.iter().for_each(|axis| add(axis, axis.extent));
                add(last, rows / inner);
            }
            operand.movers.push((shape, Mover::new(axes, size, self.machine.level)));
        }
    }
}
