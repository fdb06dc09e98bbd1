//! Draws a pass and its tensors. Values are small integers, so arithmetic is exact in any order.

use std::fmt;

use num_complex::Complex64;
use proptest::prelude::*;
use proptest::test_runner::TestRng;
use stridebench_expressions::{Node, Op, Pass, Reduction, Window, held};
use stridebench_kernels::{self as kernels, Access, Combine, DType, DType::*, Flip, Lookup};

use crate::reference;

/// What the guarded memory of the other crate's tests holds.
pub type Buffer = Vec<u128>;

const DTYPES: [DType; 10] = [F16, Bf16, F32, F64, C64, C128, I32, I64, U8, Bool];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Store,
    Update,
    Reduce,
    Bag,
    /// Sums and means of rows at indices.
    Table,
}

#[derive(Clone)]
pub struct Scenario {
    pub pass: Pass,
    /// Each slot, from the first byte that the pass can reach to the last.
    pub memory: Vec<Vec<u8>>,
}

impl fmt::Debug for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.pass.fmt(f)
    }
}

struct Drawing {
    rng: TestRng,
    pass: Pass,
    memory: Vec<Vec<u8>>,
    /// The type that the expression computes in.
    dtype: DType,
    is_tidy: bool,
}

impl Scenario {
    pub fn new(kind: Kind, rng: TestRng) -> Self {
        let (lookups, flip) = Default::default();
        let target = Access { slot: 0, dtype: F32, offset: 0, strides: vec![], lookups, flip };
        let plain = kernels::Pass { shape: vec![], target, factors: vec![], combine: Combine::Set };
        let mut draw =
            Drawing { rng, pass: plain.into(), memory: vec![], dtype: F32, is_tidy: true };
        draw.dtype = draw.pick(&[F32, F32, F32, F64, I32, I64, C64, C128]);
        draw.is_tidy = draw.one_in(2);
        draw.shape(kind);
        match kind {
            Kind::Store | Kind::Update => draw.store(kind == Kind::Update),
            Kind::Reduce | Kind::Bag => draw.reduce(kind == Kind::Bag),
            Kind::Table => draw.table(),
        }
        Self { pass: draw.pass, memory: draw.memory }
    }
}

impl Drawing {
    fn below(&mut self, count: usize) -> usize {
        self.rng.next_u32() as usize % count
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn is_real(&self) -> bool {
        !matches!(self.dtype, C64 | C128)
    }

    fn shape(&mut self, kind: Kind) {
        let most: usize = if self.one_in(40) { 100_000 } else { self.pick(&[100, 1000, 5000]) };
        loop {
            let rank = if kind == Kind::Bag { 3 } else { 1 + self.below(4) };
            let extents = [1, 2, 3, 5, 8, 16, 17, 49, 64, 130, 600, 4100, 40_000];
            self.pass.plain.shape = (0..rank).map(|_| self.pick(&extents)).collect();
            if (most / 10..=most).contains(&self.pass.plain.shape.iter().product()) {
                return;
            }
        }
    }

    /// A new slot. Gives the offset and the strides of a tensor, with 0 for an extent of 1.
    fn tensor(
        &mut self,
        shape: &[usize],
        dtype: DType,
        forwards: bool,
        values: [i64; 2],
    ) -> (isize, Vec<isize>) {
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        if !self.is_tidy && self.one_in(2) {
            (1..order.len()).for_each(|k| order.swap(k, self.rng.next_u32() as usize % (k + 1)));
        }
        let (mut strides, mut offset, mut span) = (vec![0; shape.len()], 0, 1);
        for axis in order.into_iter().filter(|&axis| shape[axis] > 1) {
            let stride = span + isize::from(!self.is_tidy && self.one_in(6));
            let (reach, backwards) =
                (stride * (shape[axis] as isize - 1), !forwards && self.one_in(8));
            strides[axis] = if backwards { -stride } else { stride };
            offset += if backwards { reach } else { 0 };
            span += reach;
        }
        let mut bytes = vec![0; span as usize * dtype.size()];
        for at in 0..span as usize {
            let [re, im] = [(); 2]
                .map(|()| (values[0] + self.below((values[1] - values[0]) as usize) as i64) as f64);
            reference::store(&mut bytes, dtype, at, Complex64::new(re, im));
        }
        self.memory.push(bytes);
        (offset, strides)
    }

    /// A tensor of this shape, or with `indexed` one that is reached through an index on that axis.
    fn access(
        &mut self,
        shape: &[usize],
        dtype: DType,
        is_target: bool,
        indexed: Option<usize>,
    ) -> Access {
        let (mut own, mut lookups) = (shape.to_vec(), Vec::new());
        let digits = if self.one_in(6) { [2, 3] } else { [1, self.pick(&[1, 4, 30])] };
        if let Some(axis) = indexed {
            own.splice(axis..=axis, digits);
        }
        let values = if dtype.size() == 1 { [0, 3] } else { [-1, 3] };
        let ((offset, mut strides), slot) =
            (self.tensor(&own, dtype, is_target, values), self.memory.len() - 1);
        if let Some(axis) = indexed {
            let digits: Vec<_> =
                digits.into_iter().zip(strides.splice(axis..axis + 2, [0])).collect();
            let along: Vec<_> = (0..shape.len())
                .map(|k| if k == axis || self.one_in(5) { shape[k] } else { 1 })
                .collect();
            let (high, wrap) = ((digits[0].0 * digits[1].0) as i64, self.one_in(3));
            let (dtype, is_bad) =
                (self.pick(&[I32, I64]), self.pass.segments.is_none() && self.one_in(20));
            let (offset, strides) = self.tensor(
                &along,
                dtype,
                false,
                [-high * i64::from(wrap), high + i64::from(is_bad)],
            );
            let digits = digits[usize::from(digits[0].0 == 1)..].to_vec();
            lookups.push(Lookup { slot: slot + 1, dtype, offset, strides, digits, wrap });
        }
        Access { slot, dtype, offset, strides, lookups, flip: Flip::default() }
    }

    fn node(&mut self, op: Op, dtype: DType, operands: &[usize]) -> usize {
        self.pass.expression.push(Node::new(op, dtype, operands));
        self.pass.expression.len() - 1
    }

    fn cast(&mut self, node: usize) -> usize {
        self.node(Op::Cast, self.dtype, &[node])
    }

    fn apply(&mut self, op: Op, operands: &[usize]) -> usize {
        let compares = matches!(op, Op::Lt | Op::Le | Op::Eq | Op::Ne);
        let node = self.node(op, if compares { Bool } else { self.dtype }, operands);
        if compares { self.cast(node) } else { node }
    }

    fn number(&mut self, number: i64) -> usize {
        let node = self.node(Op::Constant([number, 0]), I64, &[]);
        self.cast(node)
    }

    /// A factor that may move along the axes of `shape` that are longer than 1.
    fn leaf(&mut self, shape: &[usize]) -> usize {
        let mut own: Vec<_> = shape.iter().map(|&n| if self.one_in(6) { 1 } else { n }).collect();
        let axis = self.below(shape.len());
        let start = self.below(shape[axis]);
        let window = Window { axis, range: start..start + 1 + self.below(shape[axis] - start) };
        let is_limited = self.one_in(4) && shape[axis] > 1;
        own[axis] = if is_limited { window.range.len() } else { own[axis] };
        let dtype = if self.one_in(2) { self.dtype } else { self.pick(&DTYPES) };
        let indexed = Some(self.below(shape.len())).filter(|_| self.one_in(5));
        let mut access = self.access(&own, dtype, false, indexed);
        access.flip = Flip { conj: self.one_in(8), neg: dtype.size() > 1 && self.one_in(8) };
        if is_limited {
            access.offset -= start as isize * access.strides[axis];
            access.lookups.iter_mut().for_each(|l| l.offset -= start as isize * l.strides[axis]);
            self.pass.limits.push((self.pass.plain.factors.len(), window.clone()));
        }
        self.pass.plain.factors.push(access);
        let loaded = self.node(Op::Load(self.pass.plain.factors.len() - 1), dtype, &[]);
        let value = self.cast(loaded);
        if !is_limited {
            return value;
        }
        self.pass.windows.push(window);
        let inside = self.node(Op::Inside(self.pass.windows.len() - 1), Bool, &[]);
        let other = if self.one_in(2) { self.number(2) } else { self.leaf(shape) };
        self.apply(Op::Where, &[inside, value, other])
    }

    fn tree(&mut self, leaves: usize) -> usize {
        if leaves == 1 {
            let leaf = self.leaf(&self.pass.plain.shape.clone());
            return if self.one_in(6) { self.apply(Op::Neg, &[leaf]) } else { leaf };
        }
        let left = self.tree(leaves / 2);
        let right = if self.one_in(6) { left } else { self.tree(leaves - leaves / 2) };
        use Op::*;
        let ops = [Add, Add, Sub, Mul, Eq, Ne, Maximum, Minimum, Lt, Le];
        let op = self.pick(&ops[..if self.is_real() { ops.len() } else { 6 }]);
        let node = self.apply(op, &[left, right]);
        let narrow = self.pick(&[F16, Bf16]);
        if self.one_in(6) {
            let rounded = self.node(Cast, narrow, &[node]);
            return self.cast(rounded);
        }
        node
    }

    /// 1 or -1, so that products stay exact.
    fn sign(&mut self, node: usize) -> usize {
        let [zero, one, minus] = [0, 1, -1].map(|number| self.number(number));
        let is_zero = self.node(Op::Eq, Bool, &[node, zero]);
        self.apply(Op::Where, &[is_zero, minus, one])
    }

    fn store(&mut self, combines: bool) {
        use Combine::*;
        let (mut shape, leaves) = (self.pass.plain.shape.clone(), 1 + self.below(4));
        let (value, axis) = (self.tree(leaves), self.below(shape.len()));
        if !combines {
            let dtype = if self.one_in(2) { self.dtype } else { self.pick(&DTYPES) };
            self.pass.plain.target = self.access(&shape, dtype, true, None);
            return;
        }
        let dtypes: Vec<_> =
            DTYPES.into_iter().filter(|&d| held(d) == self.dtype && d.size() > 1).collect();
        self.pass.plain.combine =
            self.pick(&[Add, Add, Mul, Max, Min][..if self.is_real() { 5 } else { 3 }]);
        if self.pass.plain.combine == Mul {
            self.sign(value);
        }
        let (dtype, indexed) = (self.pick(&dtypes), Some(axis).filter(|_| !self.one_in(4)));
        if indexed.is_none() && self.one_in(2) {
            shape[axis] = 1;
        }
        self.pass.plain.target = self.access(&shape, dtype, true, indexed);
    }

    fn reduction(&mut self, node: usize) -> usize {
        use Reduction::*;
        // A bag may be empty, and then has only a sum.
        let count = if self.pass.segments.is_some() {
            1
        } else if self.is_real() {
            5
        } else {
            3
        };
        let reduction = self.pick(&[Sum, Sum, Prod, Max, Min][..count]);
        let node = if reduction == Prod { self.sign(node) } else { node };
        self.apply(Op::Reduce(reduction), &[node])
    }

    fn segments(&mut self) {
        let shape = self.pass.plain.shape.clone();
        let mut starts: Vec<_> =
            (0..shape[0]).map(|row| self.below(shape[1] + 1) * row.min(1)).collect();
        starts.sort();
        let dtype = self.pick(&[I32, I64]);
        let access = self.access(&[shape[0], 1, 1], dtype, false, None);
        for (row, start) in starts.into_iter().enumerate() {
            let at = (access.offset + row as isize * access.strides[0]) as usize;
            reference::store(&mut self.memory[access.slot], dtype, at, (start as f64).into());
        }
        self.pass.segments = Some(access);
    }

    fn table(&mut self) {
        let (is_ragged, dtype) = (self.one_in(2), self.pick(&[F32, F32, F16, Bf16]));
        let width = self.pick(&[16, 17, 32, 50, 64, 90, 128, 150, 256, 257, 530]);
        let (bags, length) = match is_ragged {
            true => (self.pick(&[1, 2, 5]), self.pick(&[2, 9, 64, 200])),
            false => (self.pick(&[16, 19]), self.pick(&[2, 3, 8, 65])),
        };
        let shape = [bags, length, if bags * length * width > 20_000 { 16 } else { width }];
        (self.dtype, self.is_tidy) = (F32, !self.one_in(8));
        (self.pass.plain.shape, self.pass.reduced) = (shape.to_vec(), vec![1]);
        if is_ragged {
            self.segments();
        }
        let (rows, wrap) = (self.pick(&[1, 5, 40]), self.one_in(3));
        let (entries, slot) = ([if is_ragged { 1 } else { bags }, length, 1], self.memory.len());
        let (offset, own) = self.tensor(&[rows, shape[2]], dtype, true, [-1, 3]);
        let mut table = Access {
            slot,
            dtype,
            offset,
            strides: vec![0, 0, own[1]],
            lookups: Vec::new(),
            flip: Flip::default(),
        };
        let (index, high) = (self.pick(&[I32, I64]), rows as i64);
        let (below, above) = (i64::from(self.one_in(20)), i64::from(self.one_in(20)));
        let values = [-high * i64::from(wrap) - below, high + above];
        let ((offset, strides), digits) =
            (self.tensor(&entries, index, false, values), vec![(rows, own[0])]);
        table.lookups.push(Lookup { slot: slot + 1, dtype: index, offset, strides, digits, wrap });
        self.pass.plain.factors.push(table);
        let mut value = self.node(Op::Load(0), dtype, &[]);
        if self.one_in(3) {
            let weights = self.access(&entries, dtype, false, None);
            self.pass.plain.factors.push(weights);
            let weight = self.node(Op::Load(1), dtype, &[]);
            value = self.apply(Op::Mul, &[value, weight]);
        }
        value = self.apply(Op::Reduce(Reduction::Sum), &[value]);
        if self.one_in(2) {
            let count = self.node(Op::Count, I64, &[]);
            let divisor = self.cast(count);
            value = self.apply(Op::Div, &[value, divisor]);
            if is_ragged {
                let none = self.node(Op::Constant([0; 2]), I64, &[]);
                let operands = [self.node(Op::Ne, Bool, &[count, none]), value, self.number(0)];
                self.apply(Op::Where, &operands);
            }
        }
        self.pass.plain.target = self.access(&[bags, 1, shape[2]], dtype, true, None);
    }

    fn reduce(&mut self, is_ragged: bool) {
        let shape = self.pass.plain.shape.clone();
        let axis = if is_ragged { 1 } else { self.below(shape.len()) };
        self.pass.reduced =
            (0..shape.len()).filter(|&k| k == axis || (!is_ragged && self.one_in(3))).collect();
        if is_ragged {
            self.segments();
        }
        let leaves = 1 + self.below(3);
        let mut value = self.tree(leaves);
        for _ in 0..self.pick(&[0, 0, 1, 2]) {
            let total = self.reduction(value);
            let operands = [self.apply(Op::Ne, &[value, total]), self.leaf(&shape)];
            value = self.apply(Op::Add, &operands);
        }
        let kept: Vec<_> = (0..shape.len())
            .map(|k| if self.pass.reduced.contains(&k) { 1 } else { shape[k] })
            .collect();
        let moves = !is_ragged && self.one_in(2);
        let total = self.reduction(value);
        if moves || self.one_in(2) {
            let count = self.node(Op::Count, I64, &[]);
            let operands = [self.cast(count), if moves { value } else { self.leaf(&kept) }];
            let other = self.apply(Op::Add, &operands);
            self.apply(Op::Sub, &[total, other]);
        }
        let dtype = if self.one_in(2) { self.dtype } else { self.pick(&DTYPES) };
        self.pass.plain.target = self.access(if moves { &shape } else { &kept }, dtype, true, None);
    }
}
