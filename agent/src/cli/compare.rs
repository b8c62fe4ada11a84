//! `throttletrace compare BEFORE AFTER`

use std::{path::Path, slice::from_ref};

use anyhow::{Result, ensure};

use super::{args::Compare, exit::Exit, gate, output, report::Reading};
use throttletrace_core::{analysis::compare::compare, render};

pub fn run(flags: &Compare) -> Result<Exit> {
    ensure!(
        flags.before != Path::new("-") || flags.after != flags.before,
        "BEFORE and AFTER cannot both come from standard input\nSave one of them to a file."
    );
    let before = Reading::PLAIN.all(from_ref(&flags.before))?;
    let after = Reading::PLAIN.all(from_ref(&flags.after))?;
    let comparison = compare(&before, &after);
    let text = match flags.json {
        true => render::json::comparison(&comparison)?,
        false => render::comparison(&comparison),
    };
    output::print(anstream::stdout(), &text)?;
    gate::exit(&after, &flags.fail_on)
}
