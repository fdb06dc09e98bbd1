//! Makes a random pass, and memory for it.

use std::fmt;

use half::{bf16, f16};
use proptest::prelude::*;
use proptest::test_runner::TestRng;
use stridebench_kernels::{Access, Combine, DType, Flip, Lookup, Pass};

pub type Buffer = Vec<u128>;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Read,
    Write,
    Fused,
}

pub struct Scenario {
    pub pass: Pass,
    pub memory: Vec<Buffer>,
}

impl fmt::Debug for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.pass.fmt(f)
    }
}

struct Maker {
    rng: TestRng,
    shape: Vec<usize>,
    /// The axes along which indices vary.
    varying: Vec<bool>,
    /// Whether one index is still to be made out of range.
    spoil: bool,
    /// Whether values must give one result in any order of updates.
    exact: bool,
    memory: Vec<Buffer>,
}

impl Scenario {
    pub fn new(kind: Kind, rng: TestRng) -> Self {
        use DType::*;
        let mut make = Maker {
            rng,
            shape: Vec::new(),
            varying: Vec::new(),
            spoil: false,
            exact: false,
            memory: Vec::new(),
        };
        make.choose_shape();
        make.spoil = make.one_in(12);
        let dtype = make.pick(&[F16, Bf16, F32, F64, C64, C128, I32, I64]);
        let ordered = [Combine::Max, Combine::Min]
            .map(|c| if matches!(dtype, C64 | C128) { Combine::Add } else { c });
        let combine = match kind {
            Kind::Plain | Kind::Read => Combine::Set,
            Kind::Write => {
                make.pick(&[Combine::Set, Combine::Add, Combine::Mul, ordered[0], ordered[1]])
            }
            Kind::Fused => make.pick(&[Combine::Set, Combine::Add]),
        };
        let indexed = kind == Kind::Write || (kind == Kind::Fused && !make.one_in(3));
        // Updates keep their order along one axis; a plan may nest several as it likes.
        make.exact = indexed && make.varying.iter().filter(|&&varies| varies).count() > 1;
        let combine = if make.exact && combine == Combine::Set { Combine::Add } else { combine };
        let target = Access { flip: Flip::default(), ..make.access(dtype, indexed, false) };
        let count =
            if matches!(kind, Kind::Plain | Kind::Fused) && !make.one_in(5) { 2 } else { 1 };
        let factors = (0..count).map(|_| {
            let indexed = kind == Kind::Read || (kind == Kind::Fused && make.one_in(2));
            make.access(dtype, indexed, true)
        });
        let factors = factors.collect();
        Self { pass: Pass { shape: make.shape, target, factors, combine }, memory: make.memory }
    }
}

impl Maker {
    fn below(&mut self, bound: usize) -> usize {
        self.rng.random_range(0..bound)
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn choose_shape(&mut self) {
        let mut room = self.pick(&[200, 5_000, 60_000]);
        let longest = self.pick(&[3, 8, 70, 300, 40_000]);
        for _ in 0..self.pick(&[0, 1, 2, 2, 2, 3, 3, 4, 6, 12]) {
            let extent = 1 + self.below(longest.min(room));
            let extent = if self.one_in(3) { 1 << extent.ilog2() } else { extent };
            room /= extent;
            let at = self.below(self.shape.len() + 1);
            self.shape.insert(at, extent);
        }
        self.varying = (0..self.shape.len()).map(|_| self.one_in(2)).collect();
    }

    /// Strides that are maybe permuted, padded or stepped, and 0 where the extent is 0; an offset;
    /// and the length of storage.
    fn layout(&mut self, extents: &[usize]) -> (Vec<isize>, isize, usize) {
        let mut order: Vec<_> = (0..extents.len()).rev().collect();
        for _ in 0..self.pick(&[0, 0, 1, extents.len()]).min(extents.len()) {
            order.swap(self.below(extents.len()), self.below(extents.len()));
        }
        let (mut strides, mut length) =
            (vec![0; extents.len()], self.pick(&[1, 1, 1, 1, 1, 1, 2, 3]));
        for axis in order.into_iter().filter(|&axis| extents[axis] > 0) {
            strides[axis] = length as isize;
            length = length * extents[axis] + if self.one_in(6) { self.below(9) } else { 0 };
        }
        let offset = self.pick(&[0, 0, 1, 5]);
        (strides, offset as isize, offset + length)
    }

    fn access(&mut self, dtype: DType, indexed: bool, may_broadcast: bool) -> Access {
        let mut extents = self.shape.clone();
        let batched = self.below(3 * extents.len() + 1);
        for (axis, extent) in extents.iter_mut().enumerate() {
            if (indexed && self.varying[axis] && axis != batched)
                || (may_broadcast && self.one_in(5))
            {
                *extent = 0;
            }
        }
        let mut room = (200_000 / extents.iter().map(|&n| n.max(1)).product::<usize>()).min(3_000);
        let counts: &[usize] =
            if indexed { self.pick(&[&[1][..], &[1], &[1], &[1, 1], &[2]]) } else { &[] };
        for _ in 0..counts.iter().sum() {
            extents.push(1 + self.below(room));
            room /= extents[extents.len() - 1];
        }
        // Indexed axes are the slowest or the fastest, unless the layout permutes them.
        let rank = self.shape.len();
        let shift = if self.one_in(2) { extents.len() - rank } else { 0 };
        extents.rotate_right(shift);
        let (mut strides, offset, length) = self.layout(&extents);
        extents.rotate_left(shift);
        strides.rotate_left(shift);

        let mut digits = extents.split_off(rank).into_iter().zip(strides.split_off(rank));
        let lookups: Vec<Lookup> =
            counts.iter().map(|&n| self.lookup(digits.by_ref().take(n).collect())).collect();
        // So may a sum into a few bins.
        self.exact |= !may_broadcast && lookups.iter().any(|lookup| lookup.digits[0].0 <= 256);
        let flip = Flip { conj: self.one_in(10), neg: self.one_in(12) };
        let values = self.values(dtype, length);
        Access { slot: self.keep(values), dtype, offset, strides, lookups, flip }
    }

    fn lookup(&mut self, digits: Vec<(usize, isize)>) -> Lookup {
        let extents: Vec<_> =
            self.shape.iter().zip(&self.varying).map(|(&n, &v)| if v { n } else { 0 }).collect();
        let (strides, offset, length) = self.layout(&extents);
        let (dtype, wrap) = (self.pick(&[DType::I32, DType::I64]), self.one_in(2));
        let extent = digits.iter().map(|digit| digit.0).product::<usize>() as i64;
        let lowest = if wrap { -extent } else { 0 };
        let mut values: Vec<_> =
            (0..length).map(|_| self.rng.random_range(lowest..extent)).collect();
        if std::mem::take(&mut self.spoil) {
            values[self.below(length)] = self.pick(&[lowest - 1, extent, i32::MIN.into()]);
        }
        let bytes =
            values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(dtype.size()));
        Lookup { slot: self.keep(bytes.collect()), dtype, offset, strides, digits, wrap }
    }

    /// Reals have all their digits, so that rounding and order count. Complex products may or may
    /// not be fused, so those values are the four units, on which both are exact.
    fn values(&mut self, dtype: DType, length: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < length.min(4099) * dtype.size() {
            let unit = self.pick(&[[1f32, 0.], [-1., 0.], [0., 1.], [0., -1.]]);
            let real = if self.one_in(500) { f64::NAN } else { self.rng.random_range(-2.0..2.0) };
            let real = if self.exact { real.signum() } else { real };
            match dtype {
                DType::F16 => bytes.extend(f16::from_f64(real).to_le_bytes()),
                DType::Bf16 => bytes.extend(bf16::from_f64(real).to_le_bytes()),
                DType::F32 => bytes.extend((real as f32).to_le_bytes()),
                DType::F64 => bytes.extend(real.to_le_bytes()),
                DType::C64 => bytes.extend(unit.into_iter().flat_map(f32::to_le_bytes)),
                DType::C128 => {
                    bytes.extend(unit.into_iter().map(f64::from).flat_map(f64::to_le_bytes))
                }
                DType::I32 | DType::I64 | DType::U8 | DType::Bool => bytes.push(self.rng.random()),
            }
        }
        bytes.repeat(length.div_ceil(4099))
    }

    fn keep(&mut self, mut bytes: Vec<u8>) -> usize {
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        self.memory
            .push(bytes.as_chunks().0.iter().map(|&chunk| u128::from_le_bytes(chunk)).collect());
        self.memory.len() - 1
    }
}
