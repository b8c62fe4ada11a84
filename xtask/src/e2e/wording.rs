//! How kubelet words a probe's failure.

const WORDINGS: [(&str, &str); 11] = [
    ("deadline exceeded", "timeout"),
    ("Client.Timeout", "timeout"),
    ("i/o timeout", "timeout"),
    ("TLS handshake timeout", "timeout"),
    ("did not complete within", "timeout"),
    ("timeout: failed to connect", "timeout"),
    ("timed out", "timeout"),
    ("connection refused", "refused"),
    ("connection reset", "reset"),
    (": EOF", "reset"),
    ("statuscode", "bad_status"),
];

/// The report's word for what `message` describes.
pub fn outcome(message: &str) -> &'static str {
    let known = WORDINGS.iter().find(|(words, _)| message.contains(words));
    known.map_or("unknown", |(_, outcome)| outcome)
}
