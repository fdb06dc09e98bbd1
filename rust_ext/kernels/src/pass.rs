//! The description of a piece of work. Strides and offsets are in elements.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DType {
    F16,
    Bf16,
    F32,
    F64,
    C64,
    C128,
    I32,
    I64,
    /// These two are only for expressions. No kernel of this crate takes them.
    U8,
    Bool,
}

impl DType {
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::Bool => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::C64 | Self::I64 => 8,
            Self::C128 => 16,
        }
    }
}

/// What a pass does with the target's old value. Only `Set` and `Add` take two factors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    Set,
    Add,
    Mul,
    Max,
    Min,
    /// Ends a mean: divides by an `I64` count unless it is 0, rounding integers down. A mean is four
    /// passes: the sum, a fill of the counts, a tally of the sum's updates, and this one.
    Divide,
}

/// The sign changes of a conjugate or negative view, applied to a value once it is loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flip {
    pub conj: bool,
    pub neg: bool,
}

impl Flip {
    pub fn any(self) -> bool {
        self.conj || self.neg
    }
}

/// Adds the position that an index tensor names to an access's offset.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub slot: usize,
    /// `I32` or `I64`.
    pub dtype: DType,
    pub offset: isize,
    pub strides: Vec<isize>,
    /// The extent and stride of each indexed axis, slowest first.
    pub digits: Vec<(usize, isize)>,
    /// Whether a negative index counts from the end.
    pub wrap: bool,
}

#[derive(Clone, Debug)]
pub struct Access {
    pub slot: usize,
    pub dtype: DType,
    pub offset: isize,
    pub strides: Vec<isize>,
    pub lookups: Vec<Lookup>,
    pub flip: Flip,
}

/// `target = combine(target, product of factors)` at every point of `shape`.
#[derive(Clone, Debug)]
pub struct Pass {
    pub shape: Vec<usize>,
    pub target: Access,
    pub factors: Vec<Access>,
    pub combine: Combine,
}

impl Pass {
    /// The target, then the factors.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> + Clone {
        std::iter::once(&self.target).chain(&self.factors)
    }
}

/// The address of each tensor's first element, by slot.
#[derive(Clone, Copy)]
pub struct Slots<'a>(pub &'a [*mut u8]);

// SAFETY: these are only addresses. The engines give each target element to one thread.
unsafe impl Send for Slots<'_> {}
// SAFETY: as above.
unsafe impl Sync for Slots<'_> {}

/// A place in a slot, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    slot: usize,
    offset: isize,
}

impl Origin {
    pub fn new(slot: usize, offset: isize, dtype: DType) -> Self {
        Self { slot, offset: offset * dtype.size() as isize }
    }

    /// The origins of the target and both factors. A missing factor repeats the first.
    pub fn of(pass: &Pass) -> [Self; 3] {
        [&pass.target, &pass.factors[0], &pass.factors[pass.factors.len() - 1]]
            .map(|access| Self::new(access.slot, access.offset, access.dtype))
    }

    pub fn moved(self, bytes: isize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    pub fn at(self, slots: Slots, offset: isize) -> *mut u8 {
        slots.0[self.slot].wrapping_offset(self.offset + offset)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("index {index} is out of range for size {extent}")]
pub struct IndexError {
    pub index: i64,
    pub extent: usize,
}
