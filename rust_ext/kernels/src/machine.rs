//! What planning needs to know about the processor.

use std::fs;
use std::sync::LazyLock;

use crate::Level;

/// A larger L3 belongs to a whole socket, and is barely quicker than memory for any one core. On
/// a Xeon with 300 MB, streaming stores were twice as quick at 100 MB.
const USABLE_LLC: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub level: Level,
    /// Bytes of one core's L2 cache.
    pub l2: usize,
    /// Bytes of the last-level cache to count on.
    pub llc: usize,
}

impl Machine {
    pub fn host() -> &'static Self {
        // Where sysfs hides the caches, as some sandboxes do, assume a usual server core.
        static HOST: LazyLock<Machine> = LazyLock::new(|| Machine {
            level: Level::best(),
            l2: cache_bytes(2).unwrap_or(1 << 20),
            llc: cache_bytes(3).unwrap_or(32 << 20).min(USABLE_LLC),
        });
        &HOST
    }

    /// Whether data of this size is gone from the cache by the time a pass over it ends, so that
    /// streaming stores cost its next reader nothing. On Zen 5 they started to win between half
    /// and all of L3.
    pub fn outgrows_cache(&self, footprint: usize) -> bool {
        footprint > self.llc * 3 / 4
    }

    /// The same for several threads, whose cores may each have a cache of their own. Up to here,
    /// streaming took two Zen 5 cores up to twice as long, and saves one core a fifth at most.
    pub fn outgrows_caches(&self, footprint: usize) -> bool {
        footprint > self.llc * 21 / 16
    }

    /// Whether the last-level cache is a whole socket's, and so is far from every core.
    pub(crate) fn has_distant_llc(&self) -> bool {
        self.llc >= USABLE_LLC
    }
}

fn cache_bytes(index: usize) -> Option<usize> {
    let text = fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/size"));
    Some(text.ok()?.trim().strip_suffix('K')?.parse::<usize>().ok()? << 10)
}
