//! A trace's raw records, from which today's reducer and analysis make its capture and report.

use std::fs;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use throttletrace_core::analysis::Analysis;
use throttletrace_core::capture::{Flaws, Numbering};
use throttletrace_core::record::abi::{ProcessRecord, kind};
use throttletrace_core::{reduce::tape, render};
use throttletrace_tests::report::Report;

pub struct Tape(pub String);

impl Tape {
    /// What a trace on this machine has just written. Only its capture has the pod's spec.
    pub fn publishable(records: &Path, capture: &Path) -> Result<Self> {
        let mut text = fs::read_to_string(records)?;
        let after_header = text.find('\n').map_or(0, |at| at + 1);
        for line in fs::read_to_string(capture)?.lines() {
            if line.starts_with(r#"{"type":"spec","#) {
                text.insert_str(after_header, &format!("{{\"Events\":[{line}]}}\n"));
            }
        }
        let own_cgroups = fs::read_to_string("/proc/self/cgroup")?;
        let text = without_local_names(&text, &own_cgroups);
        let lines = text.split_inclusive('\n').map(|line| {
            let is_exec = |bytes: &Vec<u8>| bytes.starts_with(&kind::EXEC.to_ne_bytes());
            match record_of(line).filter(is_exec) {
                Some(exec) => format!("{RECORD}{}\"}}\n", without_folders(exec)),
                None => line.into(),
            }
        });
        Ok(Self(lines.collect()))
    }

    /// The bytes of each of the kernel's records.
    pub fn records(&self) -> impl Iterator<Item = Vec<u8>> {
        self.0.lines().filter_map(record_of)
    }

    pub fn capture(&self) -> Result<Vec<u8>> {
        let (mut numbering, mut lines) = (Numbering::default(), Vec::new());
        for event in tape::replay(self.0.as_bytes())? {
            numbering.append(&event, &mut lines)?;
        }
        Ok(lines)
    }

    pub fn report(&self) -> Result<Report> {
        let mut analysis = Analysis::default();
        for event in tape::replay(self.0.as_bytes())? {
            analysis.push(event);
        }
        Report::parse(&render::json::report(&analysis.finish(&Flaws::default()))?)
    }
}

const RECORD: &str = r#"{"Record":""#;

fn record_of(line: &str) -> Option<Vec<u8>> {
    let (text, _) = line.strip_prefix(RECORD)?.split_once('"')?;
    BASE64_STANDARD.decode(text).ok()
}

/// Cuts each path in an exec's command line to its last name. Returns the record in Base64.
fn without_folders(mut exec: Vec<u8>) -> String {
    let command = exec
        .get_mut(size_of::<ProcessRecord>()..)
        .unwrap_or_default();
    for word in command.split_mut(|byte| [0, b' '].contains(byte)) {
        let folder = word.iter().rposition(|byte| *byte == b'/');
        let folder = folder.map_or(0, |at| at + 1);
        word[..folder].fill(0);
        word.rotate_left(folder);
    }
    BASE64_STANDARD.encode(exec)
}

/// Saved tapes are published, so they keep no folder, cgroup or build name of the machine, in
/// whichever field. `own_cgroups` is the text of `/proc/self/cgroup`.
fn without_local_names(text: &str, own_cgroups: &str) -> String {
    const ENDS: [char; 2] = ['"', ' '];
    let own = own_cgroups
        .lines()
        .filter_map(|line| line.splitn(3, ':').nth(2));
    let own = Vec::from_iter(own.flat_map(|path| path.split('/')));
    let text = String::from_iter(text.split_inclusive(ENDS).map(|piece| {
        let (word, end) = piece.split_at(piece.trim_end_matches(ENDS).len());
        let Some(path) = word.strip_prefix('/') else {
            return piece.to_owned();
        };
        let mut names = Vec::from_iter(path.split('/'));
        if let [top, .., last] = names[..]
            && !top.is_empty()
            && Path::new("/").join(top).is_dir()
        {
            return [last, end].concat();
        }
        let is_own = |name: &&mut &str| !name.is_empty() && own.contains(name);
        (names.iter_mut().take_while(is_own)).for_each(|name| *name = "host");
        format!("/{}{end}", names.join("/"))
    }));
    shorten(&text, "kernel", |release| release.split('-').next())
}

/// Replaces each text value of the field `key` by a part of it.
fn shorten(json: &str, key: &str, part: fn(&str) -> Option<&str>) -> String {
    let opening = format!("\"{key}\":\"");
    let mut pieces = json.split(&opening);
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (value, rest) = piece.split_at(piece.find('"').unwrap_or(0));
        result.extend([&opening, part(value).unwrap_or(value), rest]);
    }
    result
}

#[cfg(test)]
mod tests {
    use super::without_local_names;

    #[test]
    fn folders_and_cgroups_of_the_machine_go_and_a_probes_path_stays() {
        let text = r#"{"a":"/usr/local/bin/python3","b":"ran /tmp/x/server","c":"/ci.slice/job-7/test/pod","d":"/ci.slice","e":"/api/v1/query","f":"/","kernel":"6.1.0-9-amd64"}"#;
        let saved = r#"{"a":"python3","b":"ran server","c":"/host/host/test/pod","d":"/host","e":"/api/v1/query","f":"/","kernel":"6.1.0"}"#;
        assert_eq!(
            without_local_names(text, "1:cpu:/ci.slice/job-7\n0::/\n"),
            saved
        );
    }
}
