//! One primitive over one tile, and what its kernel is told about that tile.

use std::cell::Cell;
use std::marker::PhantomData;

use stridebench_kernels::simd::{Isa, Job, Set};
use stridebench_kernels::{IndexError, Level};

use crate::chain::{Chain, Code};
use crate::operand::{Limit, Operand};

// A *cursor* says where a tile is, as a list of numbers that each move by a stride along every
// axis. These are its first entries.
/// The address of the thread's buffers.
pub const SCRATCH: usize = 0;
/// The address of the partial results of a row that several jobs share.
pub const PARTIALS: usize = 1;
/// The points of the row.
pub const COUNT: usize = 2;
/// What is left, from the tile on, of the rows' last axis and of the columns' axis.
pub const LEFT: [usize; 2] = [3, 4];
/// From here on there is an entry for each of an axis's strides: an address or a coordinate.
pub const STRIDED: usize = 5;

/// Where a kernel finds a value, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// The entry of the cursor from which `offset` counts.
    pub entry: usize,
    pub offset: isize,
    /// From one row to the next.
    pub pitch: isize,
    /// From one pack to the next: 0 where a row is one pack of copies.
    pub step: isize,
}

/// The rows and columns that a kernel works on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Span {
    #[default]
    Grid,
    /// The whole tile as one row.
    Flat,
    /// One row, with an element for each of the tile's rows.
    Rows,
    /// One row of the tile.
    Columns,
    Fixed(usize, usize),
}

#[derive(Default)]
pub enum Detail {
    #[default]
    None,
    /// Each element comes from the same ones of the arguments, so it may take their place. It has
    /// a code if a chain can do it.
    Lanes(Option<Code>),
    Chain(Chain),
    Constant([i64; 2]),
    Window(Limit),
    Memory(Box<Operand>),
    Fold(Folding),
}

#[derive(Clone, Copy)]
pub struct Rough {
    pub squares: bool,
    pub is_bf16: bool,
    pub fetches: bool,
}

pub struct Folding {
    /// Whether the accumulators start afresh, and whether they end.
    pub first: bool,
    pub last: bool,
    /// Whether a few `f32` terms are added before they are widened, and how they are read.
    pub rough: Option<Rough>,
    /// Where the rows are, if not in the step's view.
    pub rows: Option<Box<Operand>>,
    /// The cursor's entry for a factor that was shuffled into the rows. The memory would be idle
    /// during the fold, so that prefetches a row's worth of it, two tiles ahead.
    pub shuffled: Option<usize>,
}

pub struct Step {
    pub kernel: Entry,
    pub span: Span,
    pub out: View,
    pub args: [View; 3],
    pub detail: Detail,
}

impl Step {
    /// Each of its views, and whether it writes there, in the order of their use.
    pub fn views(&mut self) -> impl Iterator<Item = (&mut View, bool)> {
        let links = if let Detail::Chain(chain) = &mut self.detail {
            &mut chain.links[..]
        } else {
            &mut []
        };
        let own = self.args.iter_mut().map(|view| (view, false)).chain([(&mut self.out, true)]);
        own.chain(links.iter_mut().flat_map(|link| {
            [(&mut link.operand.view, link.code == Code::Store), (&mut link.condition.view, false)]
        }))
    }
}

#[derive(Clone, Copy)]
pub struct Tile {
    pub cursor: *const isize,
    pub rows: usize,
    pub columns: usize,
}

impl Tile {
    /// # Safety
    /// The cursor has this entry.
    #[inline(always)]
    pub unsafe fn at(&self, entry: usize) -> isize {
        // SAFETY: the caller's promise.
        unsafe { *self.cursor.add(entry) }
    }
}

pub struct Frame {
    pub tile: Tile,
    /// The tile to prefetch.
    pub next: Tile,
    /// The columns of a whole tile, and so of a row in a buffer.
    pub pitch: usize,
    /// Room for the addresses of the tile's lines, of the next tile's, and of one line's points.
    pub tables: [*mut isize; 3],
    pub streams: bool,
    pub error: Cell<Option<IndexError>>,
}

impl Frame {
    /// # Safety
    /// The view belongs to the plan of this frame.
    #[inline(always)]
    pub unsafe fn address(&self, view: &View) -> *mut u8 {
        // SAFETY: the caller's promise.
        (unsafe { self.tile.at(view.entry) } + view.offset) as *mut u8
    }

    #[inline(always)]
    pub fn extents(&self, span: Span) -> (usize, usize) {
        let Tile { rows, columns, .. } = self.tile;
        match span {
            Span::Grid => (rows, columns),
            Span::Flat => (1, (rows * self.pitch + columns).saturating_sub(self.pitch)),
            Span::Rows => (1, rows),
            Span::Columns => (1, columns),
            Span::Fixed(rows, columns) => (rows, columns),
        }
    }

    /// Gives false if a step finds a bad index.
    ///
    /// # Safety
    /// The steps belong to the plan of this frame, whose tile lies in valid tensors.
    #[inline(always)]
    pub unsafe fn run(&self, steps: &[Step]) -> bool {
        steps.iter().all(|step| {
            // SAFETY: the caller's promise.
            unsafe { (step.kernel)((step, self)) };
            self.error.get().is_none()
        })
    }
}

/// Code that is compiled once for each instruction set, as a [`Job`] is.
pub trait Kernel {
    /// # Safety
    /// The processor has `S`, and the step was compiled for this kernel and for the frame's plan.
    unsafe fn run<S: Isa>(step: &Step, frame: &Frame);
}

type Arguments = (*const Step, *const Frame);
pub type Entry = unsafe fn(Arguments);

#[repr(transparent)]
struct Call<K>(Arguments, PhantomData<K>);

impl<K: Kernel> Job for Call<K> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Isa>(self) {
        // SAFETY: `Frame::run` passes references, and promises the rest.
        unsafe { K::run::<S>(&*self.0.0, &*self.0.1) }
    }
}

pub fn entry<K: Kernel>(level: Level) -> Entry {
    // SAFETY: a transparent struct is passed as its field is.
    unsafe { std::mem::transmute::<unsafe fn(Call<K>), Entry>(level.entry()) }
}

/// For a kernel that gains nothing from vectors, and so is compiled only once.
pub fn scalar<K: Kernel>() -> Entry {
    struct Plain;

    impl Isa for Plain {
        const SET: Set = Set::Portable;
        type Line = [u128; 4];
    }
    // SAFETY: as for a `Call`, and every processor has this set.
    |(step, frame)| unsafe { <K as Kernel>::run::<Plain>(&*step, &*frame) }
}
