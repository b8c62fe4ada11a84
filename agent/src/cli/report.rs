//! `throttletrace report FILE`

use std::{
    fs::File,
    io::{self, ErrorKind, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{
    Exit,
    args::{Replay, Specs},
    console, output,
};
use crate::cluster::spec;
use throttletrace_core::{
    analysis::Analysis,
    capture,
    render::{count, notes},
    report::Report,
};

fn open(file: &Path) -> Result<Box<dyn Read>> {
    if file == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    let opened = File::open(file).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => {
            anyhow!("{error}\nA capture is private to whoever traced: `sudo chown $USER FILE`.")
        }
        _ => anyhow!("{error}\nGive `report` a file that `throttletrace --capture FILE` wrote."),
    })?;
    Ok(Box::new(opened))
}

pub fn analyse(file: &Path, specs: &Specs, mut analysis: Analysis) -> Result<Report> {
    let stdin = Path::new("-");
    ensure!(
        file != stdin || specs.files.iter().all(|spec| spec != stdin),
        "the capture and --pod-spec cannot both come from standard input\nSave one of them to a file."
    );
    let mut specs = spec::events(&specs.files)?;
    // The first event is the header.
    let push = |event| {
        for event in [event].into_iter().chain(specs.drain(..)) {
            analysis.push(event);
        }
    };
    let flaws = open(file)
        .and_then(|input| capture::read(input, push))
        .with_context(|| format!("cannot read {}", file.display()))?;
    if flaws.foreign.count > 0 {
        let (lines, first) = (count(flaws.foreign.count, "line"), flaws.foreign.first_line);
        console::say(&format!(
            "Skipped {lines} of other text, the first at line {first}."
        ));
    }
    Ok(analysis.finish(&flaws))
}

pub fn run(replay: &Replay) -> Result<Exit> {
    if replay.file.is_dir() {
        return super::incidents::list(replay);
    }
    ensure!(
        replay.since.is_none() && replay.pod.is_none(),
        "--since and --pod choose among incidents, and {} is no folder\nGive the folder of `record --dir`, or leave them out.",
        replay.file.display()
    );
    let flags = &replay.output;
    flags.check(Some(&replay.file))?;
    let report = analyse(&replay.file, &replay.specs, flags.analysis())?;
    // Whoever pipes the JSON on should still learn that the file was not sound.
    if flags.json {
        notes(&report)
            .iter()
            .filter(|note| note.about_capture)
            .for_each(|note| console::say(&note.text));
    }
    output::report(report, flags, false)
}
