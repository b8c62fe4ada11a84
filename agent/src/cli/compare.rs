//! `throttletrace compare BEFORE AFTER`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;

use super::{
    Exit,
    args::{FailOn, Specs},
    output, report,
};
use throttletrace_core::{
    analysis::{Analysis, compare::compare},
    render,
};

#[derive(Args)]
pub struct Flags {
    /// A capture from before the change, or - for standard input
    before: PathBuf,
    /// A capture from after it
    after: PathBuf,

    /// Print the comparison as one JSON document
    #[arg(long)]
    json: bool,

    /// Exit with status 3 if a probe in AFTER failed in this way
    #[arg(long, value_name = "WHAT")]
    fail_on: Option<FailOn>,
}

pub fn run(flags: &Flags) -> Result<Exit> {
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
    Ok(output::exit(&after, flags.fail_on))
}
