//! Reads probe specs from the files that people have at hand.

mod owner;
mod pod;
#[cfg(test)]
mod tests;
mod tree;
mod words;

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;

use self::tree::Tree;
pub use self::{
    owner::owner,
    pod::{millicores, reduce},
};
use super::{items, text};
use throttletrace_core::event::{Event, Spec, SpecSource};

const MAX_FILE_MIB: u64 = 8;
/// Of YAML, whose parser may hold each key and value too. Real files of the largest size have fewer.
const MAX_NODES: usize = 1_000_000;
/// Keys and values under anchors, which the parser keeps to the end.
const MAX_ANCHORED: usize = 100_000;
/// A CustomResourceDefinition's schema nests twice as deep as what it describes.
const MAX_DEPTH: usize = 128;
/// The YAML parser recurses, by tens of KiB a level in a debug build.
const STACK_BYTES: usize = MAX_DEPTH * (128 << 10);
const GET_ONE: &str = "Give it a manifest, such as the output of `kubectl get pod POD -o yaml`.";

/// The events for each `--pod-spec`.
pub fn events(files: &[PathBuf]) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for file in files {
        let specs = read(file, SpecSource::File)
            .with_context(|| format!("cannot use --pod-spec {}", file.display()))?;
        events.extend(specs.into_iter().map(|spec| Event::Spec(Box::new(spec))));
        ensure!(
            events.len() <= Spec::MAX_GIVEN,
            "with {}, --pod-spec has more than {} pods and workloads\n{GET_ONE}",
            file.display(),
            Spec::MAX_GIVEN
        );
    }
    Ok(events)
}

/// `-` is standard input.
pub fn read(file: &Path, source: SpecSource) -> Result<Vec<Spec>> {
    if file == Path::new("-") {
        return parse(io::stdin(), source);
    }
    let opened = File::open(file).map_err(|error| anyhow!("{error}\n{GET_ONE}"))?;
    parse(opened, source)
}

fn parse(input: impl Read, source: SpecSource) -> Result<Vec<Spec>> {
    let mut bytes = Vec::new();
    DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(input)
        .take((MAX_FILE_MIB << 20) + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| anyhow!("{error}\n{GET_ONE}"))?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_MIB << 20,
        "it is larger than {MAX_FILE_MIB} MiB\n{GET_ONE}"
    );
    ensure!(
        !bytes.contains(&0),
        "it is not UTF-8 text, nor UTF-16 with a byte order mark\nSave it as UTF-8."
    );

    let (mut specs, mut others) = (Vec::new(), BTreeSet::new());
    // A comment in a legacy encoding does no harm.
    let input = String::from_utf8_lossy(&bytes);
    let documents = thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(STACK_BYTES);
        let parsed = parser.spawn_scoped(scope, || documents(&input))?.join();
        parsed.map_err(|_| anyhow!("the YAML parser failed on it\n{GET_ONE}"))?
    })?;
    let mut pending: Vec<&Value> = documents.iter().rev().map(|tree| &tree.0).collect();
    while let Some(object) = pending.pop() {
        if let Some(spec) = reduce(object, source)? {
            specs.push(spec);
        } else if object.is_array() {
            pending.extend(items(object).iter().rev());
        } else if object["items"].is_array() {
            pending.push(&object["items"]);
        } else {
            others.extend(Some(text(&object["kind"])).filter(|kind| !kind.is_empty()));
        }
    }
    if specs.is_empty() {
        let kinds = Vec::from_iter(others.into_iter().take(8)).join(", ");
        let only = if kinds.is_empty() { "" } else { ", only " };
        bail!("it holds no pod or workload with containers{only}{kinds}\n{GET_ONE}");
    }
    Ok(specs)
}

fn too_much(what: &str) -> anyhow::Error {
    anyhow!("{what}\nGive it only the traced workload, as `kubectl get pod POD -o yaml` prints it.")
}

fn documents(input: &str) -> Result<Vec<Tree>> {
    let too_large = || {
        too_much(&format!(
            "its values would take over {} MiB of memory",
            tree::MAX_MIB
        ))
    };
    // jq prints several values with nothing between them, which is not YAML.
    let json = serde_json::Deserializer::from_str(input).into_iter();
    if let Ok(values) = tree::bounded(|| json.collect()).ok_or_else(too_large)? {
        return Ok(values);
    }
    let options = serde_saphyr::options! {
        // As kubectl does.
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        // A command may well be `yes`.
        strict_booleans: true,
        // The lines around a mistake may hold a secret.
        with_snippet: false,
        // kubectl leaves a commit such as 12e4567 unquoted.
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_nodes: MAX_NODES,
            max_depth: MAX_DEPTH,
            max_events: 4 * MAX_NODES,
            max_recorded_anchor_events: 2 * MAX_ANCHORED,
            max_documents: MAX_NODES,
            max_aliases: MAX_NODES,
            max_anchors: MAX_ANCHORED,
            max_merge_keys: MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 2 * MAX_NODES },
    };
    let yaml = tree::bounded(|| serde_saphyr::from_multiple_with_options(input, options));
    yaml.ok_or_else(too_large)?.map_err(|error| {
        // The limit may be met inside an alias, whose error wraps it.
        let why = error.to_string();
        if why.contains("budget breached: Depth") {
            return anyhow!("it nests deeper than {MAX_DEPTH} levels\n{GET_ONE}");
        }
        if why.contains("budget breached") {
            return too_much(&format!(
                "with its aliases written out, it has over {MAX_NODES} keys and values, {MAX_ANCHORED} under anchors, or 64 MiB of text"
            ));
        }
        let hints = [
            (
                "{{",
                "If it is a template, render it first, as `helm template` does.",
            ),
            ("```", "Remove the ``` lines around it."),
            (
                "\u{a0}",
                "It has no-break spaces, as text from a web page may: make them plain spaces.",
            ),
            ("\n\t", "Indent it with spaces, not tabs."),
        ];
        let hint = hints.into_iter().find(|(mark, _)| input.contains(mark));
        let next = hint.map_or(GET_ONE, |(_, hint)| hint);
        anyhow!("it is not valid YAML or JSON: {error}\n{next}")
    })
}
