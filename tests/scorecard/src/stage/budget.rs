//! Keeps the runs that go on side by side from wanting more CPU than the machine has.

use std::sync::{Condvar, Mutex, PoisonError};

use anyhow::Result;
use throttletrace_tests::workload::cpus;

/// The rest of each CPU is for the tracers, the clients and servers that are starting.
const MILLICORES_PER_CPU: u64 = 750;

static TAKEN: Mutex<u64> = Mutex::new(0);
static RETURNED: Condvar = Condvar::new();
/// Held by whoever is next, so that small runs cannot keep a large one waiting for ever.
static TURN: Mutex<()> = Mutex::new(());

/// Millicores, which are given back when this is dropped.
pub struct Share(u64);

impl Share {
    /// Waits until that much is free. To ask for more than there is, is to run alone.
    pub fn take(millicores: u64) -> Result<Self> {
        let all = cpus()?.len() as u64 * MILLICORES_PER_CPU;
        let wanted = millicores.min(all);
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        *RETURNED
            .wait_while(taken, |taken| *taken + wanted > all)
            .unwrap_or_else(PoisonError::into_inner) += wanted;
        Ok(Self(wanted))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        *TAKEN.lock().unwrap_or_else(PoisonError::into_inner) -= self.0;
        RETURNED.notify_all();
    }
}
