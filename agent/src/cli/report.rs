//! `throttletrace report FILE`

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, ErrorKind, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{
    args::{Replay, Specs},
    console,
    exit::Exit,
    output,
};
use crate::cluster::spec;
use throttletrace_core::{
    analysis::{
        Analysis,
        pods::select::{Mismatch, OnePod},
    },
    capture,
    escape::printable,
    event::{Event, Reach, SpecSource},
    render::{count, notes, some_of},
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

fn explain(mismatch: Mismatch, wanted: &str) -> anyhow::Error {
    let listed = |pods: &[String]| printable(&some_of(pods.iter().cloned()));
    match mismatch {
        Mismatch::None(pods) if pods.is_empty() => {
            anyhow!("the capture is of no pod, so --pod {wanted} finds nothing\nLeave it out.")
        }
        Mismatch::None(pods) => anyhow!(
            "the capture has no pod {wanted}\nGive --pod one that it has: {}.",
            listed(&pods)
        ),
        Mismatch::Several(pods) => anyhow!(
            "{wanted} fits {} of the capture\nGive --pod one of them: {}.",
            count(pods.len() as u64, "pod"),
            listed(&pods)
        ),
    }
}

pub fn analyse(
    file: &Path,
    specs: &Specs,
    pod: Option<&str>,
    mut analysis: Analysis,
) -> Result<Report> {
    let stdin = Path::new("-");
    ensure!(
        file != stdin || specs.files.iter().all(|spec| spec != stdin),
        "the capture and --pod-spec cannot both come from standard input\nSave one of them to a file."
    );
    let mut specs = spec::events(&specs.files)?;
    let name_in_a_file = |event: &Event| match event {
        Event::Spec(spec) if spec.source == SpecSource::File => Some(spec.name.clone()),
        _ => None,
    };
    let given = BTreeSet::from_iter(specs.iter().filter_map(name_in_a_file));
    let mut only = pod.map(OnePod::new);
    let push = |event| {
        // A file that is given now replaces the one that was given when tracing.
        if name_in_a_file(&event).is_some_and(|name| given.contains(&name)) {
            return;
        }
        let event = match &mut only {
            Some(only) => only.admit(event),
            None => Some(event),
        };
        // The first event is the header.
        for event in event.into_iter().chain(specs.drain(..)) {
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
    if let Some((only, wanted)) = only.zip(pod) {
        for event in only
            .finish()
            .map_err(|mismatch| explain(mismatch, wanted))?
        {
            analysis.push(event);
        }
    }
    let mut report = analysis.finish(&flaws);
    if let Some(pod) = pod {
        report.targets = vec![pod.into()];
    }
    Ok(report)
}

/// What `reach` has takes the place of what the capture was made with.
pub fn run(replay: &Replay, reach: &Reach) -> Result<Exit> {
    if replay.file.is_dir() {
        return super::incidents::list(replay);
    }
    ensure!(
        replay.since.is_none(),
        "--since chooses among incidents, and {} is no folder\nGive the folder of `record --dir`, or leave it out.",
        replay.file.display()
    );
    let flags = &replay.output;
    let capture = [("the capture", replay.file.as_path())];
    flags.spare(capture.into_iter().chain(replay.specs.inputs()))?;
    flags.check(None)?;
    let mut report = analyse(
        &replay.file,
        &replay.specs,
        replay.pod.as_deref(),
        flags.analysis(),
    )?;
    report.reach = std::mem::take(&mut report.reach).overridden_by(reach);
    (report.experiment.iter_mut()).for_each(|it| it.reach = report.reach.clone());
    // Whoever pipes the JSON on should still learn that a file was not sound.
    if flags.json {
        notes(&report)
            .iter()
            .filter(|note| note.is_about_a_file())
            .for_each(|note| console::say(&printable(&note.text)));
    }
    output::report(report, flags, false)
}
