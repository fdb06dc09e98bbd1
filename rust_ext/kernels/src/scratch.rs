//! Each thread's working memory, kept between calls.

use std::cell::RefCell;

use crate::axes::LINE;

#[derive(Clone)]
#[repr(C, align(64))]
struct CacheLine([u8; LINE]);

thread_local! {
    static SCRATCH: RefCell<Vec<CacheLine>> = const { RefCell::new(Vec::new()) };
}

/// Lends `bytes` of initialised memory, aligned to a cache line. Calls must not nest.
pub fn with_scratch<R>(bytes: usize, body: impl FnOnce(*mut u8) -> R) -> R {
    SCRATCH.with_borrow_mut(|lines| {
        if lines.len() * LINE < bytes {
            lines.resize(bytes.div_ceil(LINE), CacheLine([0; LINE]));
        }
        body(lines.as_mut_ptr().cast())
    })
}
