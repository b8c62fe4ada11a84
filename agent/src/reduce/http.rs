//! Reads the first bytes of a request or reply. Only a method, a path and a status are kept.

use crate::event::Kind;

const MAX_PATH_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub kind: Kind,
    pub method: Option<String>,
    pub path: Option<String>,
}

/// `None` if kubelet would not have sent this. `head` may be only the start of it.
pub fn request(head: &[u8], whole: bool) -> Option<Request> {
    let opaque = |kind| {
        Some(Request {
            kind,
            method: None,
            path: None,
        })
    };
    match head {
        [0x16, 0x03, ..] => return opaque(Kind::Https),
        _ if head.starts_with(b"PRI * HTTP/2.0") => return opaque(Kind::Grpc),
        _ => {}
    }
    let target = head.strip_prefix(b"GET ")?;
    let headers = String::from_utf8_lossy(head).to_ascii_lowercase();
    let has = |header: &str| headers.contains(&format!("\r\n{header}"));
    // A pod spec may replace the User-Agent, but kubelet never keeps a connection.
    let fits = has("user-agent: kube-probe/") || has("connection: close") || !whole;
    if !fits || has("user-agent: kube-lifecycle/") {
        return None;
    }
    let path = target
        .split(|byte| b" ?#\r\n".contains(byte))
        .next()
        .unwrap_or_default();
    let path = String::from_utf8_lossy(path.get(..MAX_PATH_BYTES).unwrap_or(path)).into_owned();
    Some(Request {
        kind: Kind::Http,
        method: Some("GET".into()),
        path: Some(path),
    })
}

pub fn status(head: &[u8]) -> Option<u16> {
    let digits = head
        .strip_prefix(b"HTTP/1.")?
        .get(1..5)?
        .strip_prefix(b" ")?;
    str::from_utf8(digits)
        .ok()?
        .parse()
        .ok()
        .filter(|status| *status >= 100)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path_of(head: &str) -> Option<String> {
        request(head.as_bytes(), true)?.path
    }

    #[test]
    fn a_probe_keeps_its_path_and_loses_its_query() {
        let probe = "GET /ready?token=secret HTTP/1.1\r\nUser-Agent: kube-probe/1.34\r\n\r\n";
        assert_eq!(path_of(probe).unwrap(), "/ready");
        let renamed = "GET /a HTTP/1.1\r\nUser-Agent: mine\r\nConnection: close\r\n\r\n";
        assert_eq!(path_of(renamed).unwrap(), "/a");
    }

    #[test]
    fn other_traffic_is_no_probe() {
        for head in [
            "POST /a HTTP/1.1\r\nConnection: close\r\n\r\n",
            "GET /a HTTP/1.1\r\nUser-Agent: curl/8\r\n\r\n",
            "GET /a HTTP/1.1\r\nUser-Agent: kube-lifecycle/1.34\r\nConnection: close\r\n\r\n",
            "*1\r\n$4\r\nPING\r\n",
        ] {
            assert_eq!(request(head.as_bytes(), true), None, "{head}");
        }
    }

    #[test]
    fn only_a_status_line_has_a_status() {
        assert_eq!(status(b"HTTP/1.0 503 Busy"), Some(503));
        for head in ["HTTP/1.1 20", "HTTP/1.1 +20 ", "SSH-2.0-200 ", ""] {
            assert_eq!(status(head.as_bytes()), None, "{head}");
        }
    }
}
