//! Support for the tests that run the binary: real cgroups, sockets and workloads on one side, the
//! product and its report on the other. Nothing here shares code with the product.

pub mod cgroup;
pub mod clock;
pub mod crun;
pub mod fleet;
pub mod freezer;
pub mod kubelet;
pub mod markdown;
pub mod metrics;
pub mod miss;
pub mod nat;
pub mod netns;
pub mod node;
pub mod product;
pub mod report;
pub mod terminal;
pub mod workload;

use std::fmt;

/// The error for something that this machine lacks, as opposed to a wrong answer.
#[derive(Debug)]
pub struct Unsupported(pub String);

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unsupported {}

/// The error for a scenario that did not happen as it was built to, so that it has no right answer.
#[derive(Debug)]
pub struct Unstaged(pub String);

impl fmt::Display for Unstaged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unstaged {}

/// Returns [`Unstaged`] unless the condition holds. That may rest on the prober, the kernel or the
/// test's own clock, and never on what the product said.
#[macro_export]
macro_rules! ensure_staged {
    ($condition:expr, $($why:tt)+) => {
        ::anyhow::ensure!($condition, $crate::Unstaged(format!($($why)+)))
    };
}

/// Like `assert_eq!`, but returns an error.
#[macro_export]
macro_rules! ensure_eq {
    ($found:expr, $expected:expr) => {
        $crate::ensure_eq!($found, $expected, "{}", stringify!($found))
    };
    ($found:expr, $expected:expr, $($context:tt)+) => {
        match (&$found, &$expected) {
            (found, expected) => ::anyhow::ensure!(
                found == expected,
                "{}:{}: found {found:?}, expected {expected:?}: {}",
                file!(),
                line!(),
                format_args!($($context)+),
            ),
        }
    };
}
