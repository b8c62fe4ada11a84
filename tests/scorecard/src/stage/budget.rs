//! Keeps the runs that go on side by side from wanting more CPU than the machine has.

use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};

use anyhow::Result;
use throttletrace_tests::workload::cpus;

/// The rest of each CPU is for the tracers, the clients and servers that are starting.
const MILLICORES_PER_CPU: u64 = 750;

/// In the order that they were made. A thread has one at most.
static CLAIMS: Mutex<Vec<Claim>> = Mutex::new(Vec::new());
static CHANGED: Condvar = Condvar::new();

struct Claim {
    thread: ThreadId,
    millicores: u64,
    granted: bool,
}

/// Millicores, which are given back when this is dropped.
pub struct Share(ThreadId);

impl Share {
    /// Waits until that much is free. To ask for more than there is, is to run alone.
    pub fn take(millicores: u64) -> Result<Self> {
        let thread = thread::current().id();
        let all = cpus()?.len() as u64 * MILLICORES_PER_CPU;
        let mut claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
        claims.push(Claim {
            thread,
            millicores: millicores.min(all),
            granted: false,
        });
        let waits = |claims: &mut Vec<Claim>| {
            grant(claims, all);
            (claims.iter()).any(|claim| claim.thread == thread && !claim.granted)
        };
        drop(CHANGED.wait_while(claims, waits));
        Ok(Self(thread))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
        claims.retain(|claim| claim.thread != self.0);
        CHANGED.notify_all();
    }
}

/// A claim may overtake the first that waits only if it leaves room for that one, so that small runs
/// cannot keep a large one waiting for ever.
fn grant(claims: &mut [Claim], all: u64) {
    let taken = |claims: &[Claim]| -> u64 {
        let granted = claims.iter().filter(|claim| claim.granted);
        granted.map(|claim| claim.millicores).sum()
    };
    for index in 0..claims.len() {
        let overtaken = claims[..index].iter().position(|claim| !claim.granted);
        let reserved = overtaken.map_or(0, |first| {
            claims[first].millicores + taken(&claims[first..])
        });
        let fits = taken(claims).max(reserved) + claims[index].millicores <= all;
        claims[index].granted |= fits;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_run_overtakes_a_large_one_only_where_both_fit() {
        for (wanted, granted) in [
            ([1000, 1000, 400, 400], [true, false, true, false]),
            ([200, 1500, 200, 200], [true, false, false, false]),
        ] {
            let mut claims = wanted.map(|millicores| Claim {
                thread: thread::current().id(),
                millicores,
                granted: false,
            });
            grant(&mut claims, 1500);
            assert_eq!(claims.map(|claim| claim.granted), granted);
        }
    }
}
