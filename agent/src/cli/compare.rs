//! `throttletrace compare BEFORE AFTER`

use std::path::Path;

use anyhow::{Result, ensure};

use super::{
    args::{Compare, Specs},
    exit::Exit,
    gate, output, report,
};
use throttletrace_core::{
    analysis::{Analysis, compare::compare},
    render,
};

pub fn run(flags: &Compare) -> Result<Exit> {
    ensure!(
        flags.before != Path::new("-") || flags.after != flags.before,
        "BEFORE and AFTER cannot both come from standard input\nSave one of them to a file."
    );
    let no_specs = Specs { files: Vec::new() };
    let before = report::analyse(&flags.before, &no_specs, None, Analysis::default())?;
    let after = report::analyse(&flags.after, &no_specs, None, Analysis::default())?;
    let comparison = compare(&before, &after);
    let text = match flags.json {
        true => render::json::comparison(&comparison)?,
        false => render::comparison(&comparison),
    };
    output::print(anstream::stdout(), &text)?;
    gate::exit(&after, &flags.fail_on)
}
