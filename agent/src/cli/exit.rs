//! The exit status.

/// clap itself exits with 2 for a usage error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Error = 1,
    Matched = 3,
}
