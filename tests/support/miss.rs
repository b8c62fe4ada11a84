//! A wrong answer that the product is known to give, kept in sight until it is mended.

use std::cell::Cell;

use anyhow::{Result, bail};

use crate::Unsupported;

#[derive(Clone, Copy, PartialEq)]
pub enum Shows {
    /// On every run, so a run without it fails: the miss is mended, or has changed.
    Always,
    /// Only on a noisy machine, or on some kernels. A run without it passes.
    Sometimes,
}

pub struct Miss {
    seen: Cell<bool>,
}

impl Miss {
    /// Takes whether an answer is the known wrong one, and returns that. If it is not, the test
    /// must go on to demand the right one.
    #[must_use]
    pub fn is(&self, is_it: bool) -> bool {
        self.seen.set(self.seen.get() || is_it);
        is_it
    }
}

/// Runs a test that tells its [`Miss`] when it meets the wrong answer `what`. No error is excused.
/// A test that met it, and passed otherwise, is listed and counted apart.
pub fn known_miss(shows: Shows, what: &str, test: impl FnOnce(&Miss) -> Result<()>) -> Result<()> {
    let miss = Miss { seen: false.into() };
    test(&miss)?;
    match (miss.seen.get(), shows) {
        (true, _) => bail!(Unsupported(format!("known miss: {what}"))),
        (false, Shows::Always) => bail!("this known miss now passes, so make it an ordinary test"),
        (false, Shows::Sometimes) => Ok(()),
    }
}
