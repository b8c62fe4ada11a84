//! `throttletrace report FILE...`

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;

use super::{args::Replay, console, exit::Exit, incidents, output};
use crate::{captures::by_node, cluster::spec};
use throttletrace_core::{
    analysis::{
        Analysis,
        pods::select::{Mismatch, OnePod},
        workload::join,
    },
    capture::{self, MAX_CAPTURES},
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

/// How each capture is read.
pub struct Reading<'a> {
    /// From `--pod-spec`.
    specs: Vec<Event>,
    pod: Option<&'a str>,
    analysis: &'a dyn Fn() -> Analysis,
}

impl Reading<'_> {
    pub const PLAIN: Reading<'static> = Reading {
        specs: Vec::new(),
        pod: None,
        analysis: &Analysis::default,
    };

    fn one(&self, file: &Path) -> Result<Result<Report, Mismatch>> {
        let (mut specs, mut analysis) = (self.specs.clone(), (self.analysis)());
        let name_in_a_file = |event: &Event| match event {
            Event::Spec(spec) if spec.source == SpecSource::File => Some(spec.name.clone()),
            _ => None,
        };
        let given = BTreeSet::from_iter(specs.iter().filter_map(name_in_a_file));
        let mut only = self.pod.map(OnePod::new);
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
        match only.map(OnePod::finish).transpose() {
            Ok(last) => last
                .into_iter()
                .flatten()
                .for_each(|it| drop(analysis.push(it))),
            Err(mismatch) => return Ok(Err(mismatch)),
        }
        Ok(Ok(analysis.finish(&flaws)))
    }

    /// One report of captures, and of the folders that the plugin writes for a workload.
    pub fn all(&self, given: &[PathBuf]) -> Result<Report> {
        let (mut reports, mut others) = (Vec::new(), BTreeSet::new());
        let wanted = self.pod.unwrap_or_default();
        for file in captures_in(given)? {
            match self.one(&file)? {
                Ok(report) => reports.push(report),
                // Another node may have it.
                Err(Mismatch::None(pods)) => others.extend(pods),
                Err(several) => return Err(explain(several, wanted)),
            }
        }
        if reports.is_empty() {
            return Err(explain(Mismatch::None(Vec::from_iter(others)), wanted));
        }
        let mut report = join(reports)?;
        if let Some(pod) = self.pod {
            report.targets = vec![pod.into()];
            // What was left out is no part of a pod that was traced.
            let is_one_pod = report
                .cgroups
                .iter()
                .any(|it| it.names.pod.as_deref() == pod.rsplit('/').next());
            report.untraced.retain(|_| !is_one_pod);
        }
        Ok(report)
    }
}

fn captures_in(given: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in given {
        let inside = path.is_dir().then(|| by_node::files(path)).transpose();
        let inside = inside.with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            inside.as_ref().is_none_or(|it| !it.is_empty()),
            "{} is a folder, and not one that --capture wrote for a workload\nName the captures in it.",
            path.display()
        );
        files.extend(inside.unwrap_or(vec![path.clone()]));
    }
    ensure!(
        files.len() <= MAX_CAPTURES,
        "one report takes at most {MAX_CAPTURES} captures, and these are {}\nName fewer.",
        files.len()
    );
    Ok(files)
}

/// Checks the flags against the captures that are about to be read.
fn prepare<'a>(
    replay: &'a Replay,
    files: &[PathBuf],
    analysis: &'a dyn Fn() -> Analysis,
) -> Result<Reading<'a>> {
    let from_stdin = |all: &[PathBuf]| all.iter().filter(|it| *it == Path::new("-")).count();
    ensure!(
        from_stdin(files) == 0 || from_stdin(&replay.specs.files) == 0,
        "the capture and --pod-spec cannot both come from standard input\nSave one of them to a file."
    );
    let captures = files.iter().map(|it| ("the capture", it.as_path()));
    replay.output.spare(captures.chain(replay.specs.inputs()))?;
    replay.output.check(None)?;
    Ok(Reading {
        specs: spec::events(&replay.specs.files)?,
        pod: replay.pod.as_deref(),
        analysis,
    })
}

/// What `reach` has takes the place of what the capture was made with.
pub fn run(replay: &Replay, reach: &Reach) -> Result<Exit> {
    let holds_incidents =
        |path: &Path| path.is_dir() && !by_node::files(path).is_ok_and(|it| !it.is_empty());
    if let [folder] = &replay.captures[..]
        && holds_incidents(folder)
    {
        return of_incidents(folder, replay, reach);
    }
    ensure!(
        replay.since.is_none(),
        "--since chooses among incidents, and {} is no folder of them\nGive the folder of `record --dir`, or leave it out.",
        replay
            .captures
            .first()
            .map_or(Path::new(""), |it| it)
            .display()
    );
    let (files, analysis) = (captures_in(&replay.captures)?, || replay.output.analysis());
    let report = prepare(replay, &files, &analysis)?.all(&files)?;
    show(report, replay, reach, &())
}

/// Lists them. With `--pod`, one report of the latest follows.
fn of_incidents(folder: &Path, replay: &Replay, reach: &Reach) -> Result<Exit> {
    let (mut listing, all) = incidents::find(folder, replay)?;
    let latest = listing
        .incidents
        .iter()
        .rev()
        .take(MAX_CAPTURES)
        .filter(|_| replay.pod.is_some());
    let files = Vec::from_iter(latest.map(|it| folder.join(&it.incident.file)));
    if files.is_empty() {
        return incidents::list(folder, replay, &listing, all);
    }
    let analysis = || replay.output.analysis();
    // Each is of one pod, which the listing has chosen.
    let reading = Reading {
        pod: None,
        ..prepare(replay, &files, &analysis)?
    };
    let mut reports = Vec::new();
    for file in &files {
        match reading.one(file) {
            Ok(report) => reports.extend(report.ok()),
            Err(error) => listing.unreadable.push(format!("{error:#}")),
        }
    }
    if !replay.output.json {
        let next = match listing.incidents.len() > files.len() {
            true => format!("One report of the latest {MAX_CAPTURES} follows."),
            false => "One report of them follows.".into(),
        };
        incidents::show(&listing, all, false, &next)?;
        output::print(anstream::stdout(), "\n")?;
    }
    let exit = show(join(reports)?, replay, reach, &listing)?;
    Ok(if listing.unreadable.is_empty() {
        exit
    } else {
        Exit::Error
    })
}

/// The JSON has the fields of `beside` too.
fn show(
    mut report: Report,
    replay: &Replay,
    reach: &Reach,
    beside: &impl Serialize,
) -> Result<Exit> {
    report.reach = std::mem::take(&mut report.reach).overridden_by(reach);
    (report.experiment.iter_mut()).for_each(|it| it.reach = report.reach.clone());
    // Whoever pipes the JSON on should still learn that a file was not sound.
    if replay.output.json {
        notes(&report)
            .iter()
            .filter(|note| note.is_about_a_file())
            .for_each(|note| console::say(&printable(&note.text)));
    }
    output::report(report, beside, &replay.output, false)
}
