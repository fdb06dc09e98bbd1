//! Shares work among the threads of an [`Executor`].
//!
//! This crate keeps no pool. Idle threads spin for a while, so two pools in one program each spin
//! on the other's cores: a product between PyTorch's ops then took 9 ms instead of 0.1.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// The cached traffic that repays waking other threads. A hand-over was measured at 3 us between
/// Zen 5 cores, and two threads drew level with one here.
const SHARED_BYTES: usize = 768 << 10;
/// OpenMP wakes its whole team for any call, so one more thread then costs little. On 16 Xeon
/// cores, this was 5% quicker on average than 384 KB, and up to twice as quick.
const BYTES_PER_THREAD: usize = 64 << 10;
/// Above this traffic a thread's share is in no cache, so shares may move between threads to
/// even out a slow core. Below it, each thread keeps the part that it had in the last call.
const BYTES_PER_JOB: usize = 4 << 20;
/// Enough jobs to even out a slow core, and few enough to keep streams long.
const JOBS_PER_THREAD: usize = 16;

/// The application's threads.
pub trait Executor: Sync {
    /// How many threads a call may use now.
    fn threads(&self) -> usize;

    /// Calls `body` once with each number below `width`, and returns when all have returned. The
    /// calls never wait for each other, so one thread may make several.
    fn run(&self, width: usize, body: &(dyn Fn(usize) + Sync));
}

/// Starts up to this many threads for each call, which takes tens of microseconds.
pub struct Spawn(pub usize);

impl Executor for Spawn {
    fn threads(&self) -> usize {
        self.0
    }

    fn run(&self, width: usize, body: &(dyn Fn(usize) + Sync)) {
        thread::scope(|scope| {
            for number in 1..width {
                if thread::Builder::new().spawn_scoped(scope, move || body(number)).is_err() {
                    body(number);
                }
            }
            body(0);
        });
    }
}

static EXECUTOR: OnceLock<&dyn Executor> = OnceLock::new();

/// Only the first call counts. Until then, all work runs on its caller's thread.
pub fn set_executor(executor: &'static dyn Executor) {
    EXECUTOR.get_or_init(|| executor);
}

fn executor() -> &'static dyn Executor {
    EXECUTOR.get().copied().unwrap_or(&Spawn(1))
}

/// Whether work that moves `traffic` bytes is too little to share, however many threads there are.
pub fn is_serial(traffic: usize) -> bool {
    traffic < SHARED_BYTES
}

/// The threads worth using on work that moves `traffic` bytes.
pub fn width(traffic: usize) -> usize {
    if is_serial(traffic) { 1 } else { (traffic / BYTES_PER_THREAD).min(executor().threads()) }
}

/// Covers `0..count` with ranges, on as many threads as `traffic` repays.
pub fn for_ranges(count: usize, traffic: usize, body: impl Fn(Range<usize>) + Sync) {
    let width = width(traffic);
    for_jobs(count, width, (traffic / width / BYTES_PER_JOB).clamp(1, JOBS_PER_THREAD), body);
}

/// Covers `0..count` with `each` ranges for each of `width` threads.
pub fn for_jobs(count: usize, width: usize, each: usize, body: impl Fn(Range<usize>) + Sync) {
    let width = width.min(count);
    if width <= 1 {
        return body(0..count);
    }
    let jobs = (width * each).min(count);
    let job = |job: usize| body(count * job / jobs..count * (job + 1) / jobs);
    if jobs == width {
        return for_each(width, &job);
    }
    // Each thread works through its own stretch, which may be in its cache, and then helps others.
    let first = |owner: usize| jobs * owner / width;
    let next: Vec<_> = (0..width).map(|owner| AtomicUsize::new(first(owner))).collect();
    for_each(width, &|number| {
        for owner in (number..width).chain(0..number) {
            let taken = |at| (at < first(owner + 1)).then_some(at + 1);
            while let Ok(at) = next[owner].fetch_update(Relaxed, Relaxed, taken) {
                job(at);
            }
        }
    });
}

/// Calls `body` with each number below `width`, each on a thread of its own if possible.
pub fn for_each(width: usize, body: &(dyn Fn(usize) + Sync)) {
    executor().run(width, body);
}
