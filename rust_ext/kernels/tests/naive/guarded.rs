//! Memory between two pages that fault, so that no access past an operand goes unseen.

use std::ops::Range;

use stridebench_kernels::{DType, Pass};

use crate::scenario::Buffer;

/// Which end of an operand touches its guard.
#[derive(Clone, Copy, Debug)]
pub enum Edge {
    Start,
    End,
}

/// Room for the bytes `used` of a buffer.
pub struct Guarded {
    mapping: *mut u8,
    page: usize,
    room: usize,
    used: Range<usize>,
}

impl Guarded {
    pub fn new(used: Range<usize>) -> Self {
        // SAFETY: a new private mapping, of which all but the ends is opened.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let (room, flags) =
                (used.len().next_multiple_of(page), libc::MAP_PRIVATE | libc::MAP_ANON);
            let mapping =
                libc::mmap(std::ptr::null_mut(), room + 2 * page, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            assert_eq!(
                libc::mprotect(mapping.add(page), room, libc::PROT_READ | libc::PROT_WRITE),
                0
            );
            Self { mapping: mapping.cast(), page, room, used }
        }
    }

    /// One for each slot, with just the bytes from the first that the pass can reach to the last.
    pub fn for_slots(pass: &Pass) -> Vec<Self> {
        let used = |dtype: DType, offset: isize, strides: &[isize], digits: Vec<(usize, isize)>| {
            let axes = pass.shape.iter().copied().zip(strides.iter().copied()).chain(digits);
            let last: isize = axes.map(|(extent, stride)| (extent as isize - 1) * stride).sum();
            offset as usize * dtype.size()..(offset + last + 1) as usize * dtype.size()
        };
        let mut slots = Vec::new();
        for a in pass.accesses() {
            let digits = a.lookups.iter().flat_map(|lookup| lookup.digits.clone()).collect();
            slots.push((a.slot, used(a.dtype, a.offset, &a.strides, digits)));
            slots.extend(
                a.lookups.iter().map(|l| (l.slot, used(l.dtype, l.offset, &l.strides, vec![]))),
            );
        }
        slots.sort_by_key(|(slot, _)| *slot);
        slots.into_iter().map(|(_, used)| Self::new(used)).collect()
    }

    /// Where the buffer's first byte would be.
    pub fn address(&self, edge: Edge) -> *mut u8 {
        let gap = if let Edge::End = edge { self.room - self.used.len() } else { 0 };
        self.mapping.wrapping_add(self.page + gap).wrapping_sub(self.used.start)
    }

    pub fn bytes(&mut self, edge: Edge) -> &mut [u8] {
        let start = self.address(edge).wrapping_add(self.used.start);
        // SAFETY: these are in the open pages.
        unsafe { std::slice::from_raw_parts_mut(start, self.used.len()) }
    }

    pub fn write(&mut self, edge: Edge, buffer: &Buffer) {
        // SAFETY: integers are plain bytes.
        let from = &unsafe { buffer.align_to::<u8>() }.1[self.used.clone()];
        self.bytes(edge).copy_from_slice(from);
    }

    pub fn read(&mut self, edge: Edge, buffer: &mut Buffer) {
        // SAFETY: integers are plain bytes.
        let to = &mut unsafe { buffer.align_to_mut::<u8>() }.1[self.used.clone()];
        to.copy_from_slice(self.bytes(edge));
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: it is this value's mapping.
        unsafe { libc::munmap(self.mapping.cast(), self.room + 2 * self.page) };
    }
}

/// Whether `work` ends a copy of this process by touching a guard.
pub fn faults(work: impl FnOnce()) -> bool {
    let mut status = 0;
    // SAFETY: the child only runs `work`, which takes no lock, and leaves no core file.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            work();
            libc::_exit(0);
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    libc::WIFSIGNALED(status) && [libc::SIGSEGV, libc::SIGBUS].contains(&libc::WTERMSIG(status))
}
