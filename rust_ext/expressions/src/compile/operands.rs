//! How a tile meets each tensor, and so which ways there are to move its elements.

use stridebench_kernels::axes::{Axis, LINE, Places};
use stridebench_kernels::index::Index;
use stridebench_kernels::{Access, DType};

use super::{Compiler, FORM};
use crate::chain::{Format, Source};
use crate::kernels::LANES;
use crate::nest::{COLUMN, ROW};
use crate::operand::{Limit, Operand, Placing};
use crate::shuffle::Mover;
use crate::step::{STRIDED, Tile, View};
use crate::{Window, held};

/// A pass of fewer points does not repay planning a [`Mover`], which takes microseconds.
const FEWEST_MOVED: usize = 512;
/// Lines of fewer bytes, with gaps between them, are quicker to shuffle than to copy one by one.
const SHORT_LINE: usize = LINE / 2;

impl Compiler<'_> {
    /// What moves an access, numbered as in [`crate::Pass::lookups`].
    pub(super) fn variation(&self, access: usize) -> u8 {
        let first = 1 + self.pass.plain.factors.len();
        let indices = self.pass.lookups().enumerate().filter(|(_, (owner, _))| *owner == access);
        let coordinates =
            self.pass.limits_of(access).map(|window| self.limit(window).entry - STRIDED);
        let strides = indices.map(|(k, _)| first + k).chain(coordinates).chain([access]);
        strides.fold(0, |all, stride| all | self.nest.variation(stride))
    }

    pub(super) fn limit(&self, window: &Window) -> Limit {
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

    pub(super) fn operand(&self, number: usize, varies: u8) -> Box<Operand> {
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
        // The hardware loses track of a stream among the misses of an index.
        let jumps = pass.lookups().next().is_some() || own.points.step() != Some(size as isize);
        Box::new(Operand {
            size,
            dense: is_whole && own.lines.step() == Some((self.columns * size) as isize),
            own,
            indices,
            limits: pass.limits_of(number).map(|window| self.limit(window)).collect(),
            varies: [ROW, COLUMN].map(|bit| varies & bit != 0),
            fetches: nest.footprints[number] > self.machine.l2 && (jumps || self.is_far()),
            movers: Vec::new(),
            source: None,
            run: 1,
            level: self.machine.level,
        })
    }

    /// The points of a line, within any window.
    fn width(&self, operand: &Operand) -> usize {
        let along = operand.limits.iter().find(|limit| limit.steps[1] > 0 && self.columns <= LANES);
        along.map_or(self.columns, |limit| limit.range.len())
    }

    /// Makes one line of the rows that follow each other under one index.
    pub(super) fn lengthen(&self, operand: &mut Operand, number: usize) {
        let (nest, bytes) = (self.nest, self.columns * operand.size);
        let Some((last, faster)) = nest.rows.split_last() else { return };
        let is_run = Places::of(faster, number).step() == Some(bytes as isize)
            && (operand.own.points.step() == Some(operand.size as isize)
                && self.columns == nest.whole[1])
            && (operand.varies == [true; 2]
                && operand.limits.is_empty()
                && !operand.indices[0].is_empty())
            && operand.indices[0]
                .iter()
                .all(|(index, _)| faster.iter().all(|axis| axis.strides[index.column] == 0));
        if is_run {
            operand.run = nest.inner_rows();
            operand.own.lines = Places::Even(last.strides[number]);
            for (index, placing) in &mut operand.indices[0] {
                placing.lines = Places::Even(last.strides[index.column]);
            }
        }
    }

    /// The step between a line's points, if lines are contiguous and worth copying as they are.
    pub(super) fn direction(&self, operand: &Operand) -> Option<isize> {
        let is_short =
            operand.varies == [true; 2] && self.width(operand) * operand.size < SHORT_LINE;
        let shuffles = is_short
            && !operand.dense
            && self.may_move(operand)
            && self.machine.level.shuffles_quickly();
        let step = operand.own.points.step().filter(|step| step.unsigned_abs() == operand.size);
        step.filter(|_| operand.indices[1].is_empty() && !shuffles)
    }

    /// The operand's own memory, if it is found without tables and its lines fill vectors.
    fn view(&self, operand: &Operand) -> Option<View> {
        let (Placing { entry, lines, points }, is_full) =
            (&operand.own, operand.varies == [true; 2]);
        let step = points.step().filter(|step| step.unsigned_abs() == operand.size)?;
        let is_plain = operand.indices.iter().all(Vec::is_empty) && operand.limits.is_empty();
        let pitch = if is_full { lines.step()? } else { self.columns as isize * step };
        (is_plain && (!is_full || operand.dense || self.columns >= LANES)).then_some(View {
            entry: *entry,
            offset: 0,
            pitch,
            step: LANES as isize * step,
        })
    }

    /// The same, if kernels can use it as they would a buffer.
    pub(super) fn in_place(&self, operand: &Operand, dtype: DType) -> Option<View> {
        self.view(operand).filter(|view| view.step > 0 && dtype == held(dtype))
    }

    pub(super) fn source(&self, operand: &Operand, dtype: DType) -> Option<Source> {
        let view = self.view(operand)?;
        let format = match (dtype, view.step > 0) {
            (DType::U8 | DType::Bool, _) => return None,
            (DType::Bf16, true) => Format::Bf16,
            (DType::F16, true) => Format::F16,
            (_, true) => Format::Words,
            (DType::F32 | DType::I32, false) => Format::Backwards,
            (_, false) => return None,
        };
        Some(Source { view, format, fetches: operand.fetches })
    }

    /// Whether its lines are bytes so near each other that a line of memory has a pack of them.
    pub(super) fn has_near_bytes(&self, operand: &Operand) -> bool {
        let is_near = |step| (2..=(LINE / LANES) as isize).contains(&step);
        operand.size == 1
            && operand.indices[1].is_empty()
            && operand.own.points.step().is_some_and(is_near)
    }

    fn may_move(&self, operand: &Operand) -> bool {
        let points: usize = self.pass.plain.shape.iter().product();
        operand.size > 1 && operand.indices.iter().all(Vec::is_empty) && points >= FEWEST_MOVED
    }

    /// Plans movers for a whole tile, and for those that the end of an axis cuts short.
    pub(super) fn plan_moves(&self, operand: &mut Operand, number: usize) {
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
