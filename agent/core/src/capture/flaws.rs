//! What was wrong with a capture that could still be read.

/// How many lines have one flaw, and the first of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Skipped {
    pub count: u64,
    pub first_line: u64,
}

impl Skipped {
    pub fn add(&mut self, line: u64) {
        if self.count == 0 {
            self.first_line = line;
        }
        self.count += 1;
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flaws {
    pub damaged: Skipped,
    pub too_long: Skipped,
    /// Records of a type, or with a value, that this release does not know.
    pub not_understood: Skipped,
    /// Text that is no record, as a terminal mixes in. Nothing is lost with it.
    pub foreign: Skipped,
    /// Records that came before, and are left out.
    pub repeated: Skipped,
    /// Records that do not follow on from the one before.
    pub out_of_turn: Skipped,
    /// In a capture with no numbers: ticks that come long after the one before.
    pub silences: Skipped,
    /// Records before the header, which are left out.
    pub before_header: Skipped,
    /// Where another capture starts, at which reading stopped.
    pub second_header: Option<u64>,
    /// Why reading stopped early, if not simply because the file ends.
    pub unreadable: Option<String>,
}
