//! The one thread pool.
//!
//! It is a persistent `threadteam` team: the caller takes a share itself, and members spin for a
//! few milliseconds after a call, as OpenMP's do. On two Zen 5 cores an idle team forks and joins
//! in 1.2 us, and rayon in 8.7 us.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use threadteam::{Pool, Team};

/// The cached traffic that repays one more thread. A hand-over was measured at 3 us between Zen 5
/// cores, and two threads drew level with one at twice this.
const BYTES_PER_THREAD: usize = 384 << 10;
/// Above this traffic a thread's share is in no cache, so shares may move between threads to
/// even out a slow core. Below it, each thread keeps the part that it had in the last call.
const BYTES_PER_JOB: usize = 4 << 20;
/// Enough jobs to even out a slow core, and few enough to keep streams long.
const JOBS_PER_THREAD: usize = 16;

/// How long new threads may take to arrive. The default is too short for a busy machine.
pub const START_TIMEOUT: Duration = Duration::from_secs(30);

static THREADS: AtomicUsize = AtomicUsize::new(1);
static TEAM: Mutex<Option<Members>> = Mutex::new(None);

struct Members {
    team: Team,
    process: u32,
}

pub fn set_threads(threads: usize) {
    THREADS.store(threads.max(1), Relaxed);
}

pub fn threads() -> usize {
    THREADS.load(Relaxed)
}

/// The threads worth using on work that moves `traffic` bytes.
pub(crate) fn width(traffic: usize) -> usize {
    (traffic / BYTES_PER_THREAD).clamp(1, threads())
}

/// Covers `0..count` with ranges, on as many threads as `traffic` repays.
pub(crate) fn for_ranges(count: usize, traffic: usize, body: impl Fn(Range<usize>) + Sync) {
    let width = width(traffic).min(count);
    if width <= 1 {
        return body(0..count);
    }
    let each = (traffic / width / BYTES_PER_JOB).clamp(1, JOBS_PER_THREAD);
    let jobs = (width * each).min(count);
    for_jobs(jobs, width, &|job| body(count * job / jobs..count * (job + 1) / jobs));
}

/// Runs every job once, on up to `width` threads. If another caller has the team, or the system
/// refuses its threads, they run on this thread.
pub(crate) fn for_jobs(jobs: usize, width: usize, body: &(dyn Fn(usize) + Sync)) {
    let mut guard = (width > 1).then(|| TEAM.try_lock().ok()).flatten();
    match guard.as_deref_mut().and_then(current_team) {
        Some(team) => team.exec(width).fork(jobs, |job, _| body(job)),
        None => (0..jobs).for_each(body),
    }
}

fn current_team(members: &mut Option<Members>) -> Option<&Team> {
    let (process, threads) = (std::process::id(), threads());
    // A forked child has none of the parent's threads, and would wait for them in `drop`.
    std::mem::forget(members.take_if(|m| m.process != process));
    members.take_if(|m| m.team.pool().width().get() != threads);
    if members.is_none() {
        let builder = Pool::builder().threads(threads).thread_name(|i| format!("stridebench-{i}"));
        let builder = builder.acquire_timeout(START_TIMEOUT);
        // Pinning costs two system calls a call, and placement is the application's business.
        let team = builder.pin_participants(false).build().ok()?.into_team(threads).ok()?;
        *members = Some(Members { team, process });
    }
    members.as_ref().map(|m| &m.team)
}
