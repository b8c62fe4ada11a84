//! Says what a file with no header is, and what to do about it.

use anyhow::{Error, anyhow};

pub const GIVE_A_CAPTURE: &str = "Give `report` a file that `throttletrace --capture FILE` wrote.";

const ARCHIVES: [&str; 9] = ["tar", "zip", "7z", "rar", "gz", "bz2", "xz", "zst", "lz4"];

/// Text that gives a file away, what that is, and the next step. The first to be found counts.
const SIGNS: [(&str, &str, &str); 5] = [
    (
        "<!DOCTYPE html>",
        "a web page, such as --html writes, and not a capture",
        "Open it in a browser, or give `report` the file of --capture.",
    ),
    (r#""timeouts_caused""#, REPORT, READ_IT),
    (r#""lost_events""#, REPORT, READ_IT),
    (
        r#""tool": "throttletrace""#,
        "a capture that has been reformatted",
        "Put each record back on one line: `jq -c 'arrays[], objects' FILE | throttletrace report -`.",
    ),
    (
        "t\0y\0p\0e\0",
        "UTF-16 with no byte order mark",
        "Convert it to UTF-8.",
    ),
];
const REPORT: &str = "a report from --json, not a capture";
const READ_IT: &str =
    "Read it as it is, such as with `jq .summary`, or give `report` the file of --capture.";

/// By the file's first bytes, once any gzip is undone.
pub fn archive(start: &[u8]) -> Option<Error> {
    let kind = infer::get(start)?.extension();
    ARCHIVES.contains(&kind).then(|| {
        anyhow!(
            "it is an archive ({kind})\nUnpack it, and give `report` the capture that is in it."
        )
    })
}

pub fn by_line(text: &str) -> Option<Error> {
    let (_, what, next) = SIGNS.iter().find(|(sign, ..)| text.contains(sign))?;
    Some(anyhow!("it is {what}\n{next}"))
}

pub fn is_like_a_header(text: &str) -> bool {
    text.starts_with('{') && text.contains(r#""header""#) && text.contains(r#""throttletrace""#)
}

pub fn tail() -> Error {
    anyhow!(
        "it is a capture whose start is missing, and only that says what was traced\n\
         Copy it whole, with no `tail`, --tail or --since. If kubelet rotated the log, join its files from \
         the node's /var/log/pods, the oldest first."
    )
}
