//! How kubelet words a probe's failure.

use crate::report::Outcome;

const WORDINGS: [(&str, Outcome); 11] = [
    ("deadline exceeded", Outcome::Timeout),
    ("Client.Timeout", Outcome::Timeout),
    ("i/o timeout", Outcome::Timeout),
    ("TLS handshake timeout", Outcome::Timeout),
    ("did not complete within", Outcome::Timeout),
    ("timeout: failed to connect", Outcome::Timeout),
    ("timed out", Outcome::Timeout),
    ("connection refused", Outcome::Refused),
    ("connection reset", Outcome::Reset),
    (": EOF", Outcome::Reset),
    ("statuscode", Outcome::BadStatus),
];

/// The outcome that a failure's `message` describes.
pub fn outcome_in(message: &str) -> Outcome {
    let known = WORDINGS.iter().find(|(words, _)| message.contains(words));
    known.map_or(Outcome::Failed, |(_, outcome)| *outcome)
}
