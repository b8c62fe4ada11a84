//! Takes a threshold or a guess away and replays the tapes, to show what it is for.

use anyhow::Result;
use throttletrace_core::analysis::GUESSES;
use throttletrace_core::thresholds;

use crate::record::Saved;
use crate::score::Scored;
use crate::tape::Tape;

/// Beyond any time, count or share, and far from overflowing.
pub const ENDLESS: u64 = 1 << 50;

/// Each name, with the values at which it does nothing or everything.
pub fn all() -> Vec<(&'static str, &'static [u64])> {
    let thresholds = thresholds::ALL
        .iter()
        .map(|it| (it.name, &[0, ENDLESS][..]));
    thresholds
        .chain(GUESSES.iter().map(|it| (it.name, &[0][..])))
        .collect()
}

/// The scenario's score with `name` at `value`, if that is worse than `before`.
pub fn harm(
    name: &'static str,
    value: u64,
    saved: &Saved,
    tape: &Tape,
    before: &Scored,
) -> Result<Option<Scored>> {
    let after = thresholds::with(name, value, || saved.rescore(tape))?;
    Ok(after.score.falls_short_of(&before.score).then_some(after))
}
