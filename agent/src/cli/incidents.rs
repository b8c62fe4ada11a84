//! `throttletrace report DIR`, and what it shares with `kubectl throttletrace incidents`.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use super::{args::Replay, console, exit::Exit, output};
use crate::captures::Listing;
use throttletrace_core::{
    escape::printable,
    render::{self, count},
};

/// Those that the flags choose, and how many there are in all.
pub fn find(dir: &Path, replay: &Replay) -> Result<(Listing, usize)> {
    let mut listing = Listing::of(dir).map_err(|error| {
        anyhow!(
            "cannot read {}: {error}\nThe recorder's folder is private, so use sudo.",
            dir.display()
        )
    })?;
    let all = listing.incidents.len();
    listing.keep(replay.since, replay.pod.as_deref());
    Ok((listing, all))
}

pub fn list(dir: &Path, replay: &Replay, listing: &Listing, all: usize) -> Result<Exit> {
    let flags = &replay.output;
    ensure!(
        flags.html.is_none()
            && flags.patch.is_none()
            && flags.fail_on.is_empty()
            && flags.what_if.is_empty()
            && replay.specs.files.is_empty(),
        "{} is a folder, which can only be listed\nGive `report` one of its files, or give --pod a pod or workload that has incidents.",
        dir.display()
    );
    let next = format!(
        "`throttletrace report {}` explains one.",
        dir.join("FILE").display()
    );
    show(listing, all, flags.json, &next)
}

/// `all` is how many there were before the filters, and `next` is what to do with one.
pub fn show(listing: &Listing, all: usize, as_json: bool, next: &str) -> Result<Exit> {
    let text = match (listing.incidents.len(), all) {
        _ if as_json => render::json::pretty(listing)?,
        (0, 0) => {
            "No saved incident was found. For a capture of your own, give `report` its file.\n"
                .into()
        }
        (0, all) => format!("No incident matches, of {all} saved.\n"),
        (found, _) => {
            let total = format!("{}. {next}", count(found as u64, "incident"));
            let entries = (listing.incidents.iter())
                .map(|it| render::incident(&it.incident, it.node.as_deref()));
            String::from_iter(entries) + &render::wrap("", &total)
        }
    };
    output::print(anstream::stdout(), &text)?;
    for what in &listing.unreadable {
        console::say(&printable(&format!(
            "error: the list may be incomplete: {what}"
        )));
    }
    Ok(if listing.unreadable.is_empty() {
        Exit::Done
    } else {
        Exit::Error
    })
}
