//! Reads the first bytes of a request or reply. Only a method, a path and a status are kept.

use crate::event::{Kind, bare_path};

const MAX_PATH_BYTES: usize = 128;
const MAX_METHOD_BYTES: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub kind: Kind,
    pub method: Option<String>,
    pub path: Option<String>,
    pub like_kubelets: bool,
}

impl Request {
    pub fn opaque(kind: Kind) -> Self {
        Self {
            kind,
            method: None,
            path: None,
            like_kubelets: true,
        }
    }
}

fn path(target: &[u8]) -> String {
    let target = target.split(|byte| b" \r\n".contains(byte)).next();
    let mut path = bare_path(&String::from_utf8_lossy(target.unwrap_or_default()));
    path.truncate(path.floor_char_boundary(MAX_PATH_BYTES));
    path
}

/// `None` for a protocol that no probe speaks. `head` is only the start of it unless `whole`.
pub fn request(head: &[u8], whole: bool) -> Option<Request> {
    match head {
        [0x16, 0x03, ..] => return Some(Request::opaque(Kind::Https)),
        _ if head.starts_with(b"PRI * HTTP/2.0") => return Some(Request::opaque(Kind::Grpc)),
        _ => {}
    }
    let (method, rest) = head.split_at(
        head.iter()
            .take_while(|byte| byte.is_ascii_uppercase())
            .count(),
    );
    let target = rest
        .strip_prefix(b" ")
        .filter(|_| (1..=MAX_METHOD_BYTES).contains(&method.len()))?;
    let headers = String::from_utf8_lossy(head).to_ascii_lowercase();
    let has = |header: &str| headers.contains(&format!("\r\n{header}"));
    // A pod spec may replace the User-Agent, but kubelet never keeps a connection.
    let like_kubelets = method == b"GET"
        && (has("user-agent: kube-probe/") || has("connection: close") || !whole)
        && !has("user-agent: kube-lifecycle/");
    let method = Some(String::from_utf8_lossy(method).into_owned());
    target.starts_with(b"/").then(|| Request {
        kind: Kind::Http,
        method,
        path: Some(path(target)),
        like_kubelets,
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

pub fn has_no_body(head: &[u8]) -> bool {
    let mut lines = head.split(|byte| *byte == b'\n');
    lines.any(|line| line.eq_ignore_ascii_case(b"content-length: 0\r"))
}

/// The path that a redirect names, if it is absolute and lies whole in `head`.
pub fn location(head: &[u8]) -> Option<String> {
    let value = head
        .split_inclusive(|byte| *byte == b'\n')
        .find_map(|line| {
            let (name, value) = line
                .strip_suffix(b"\n")?
                .split_at_checked("location:".len())?;
            name.eq_ignore_ascii_case(b"location:")
                .then(|| value.trim_ascii())
        })?;
    let target = match value.strip_prefix(b"http://").or(value.strip_prefix(b"//")) {
        Some(rest) => &rest[rest.iter().position(|byte| *byte == b'/')?..],
        None => value,
    };
    target.starts_with(b"/").then(|| path(target))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubelets_path(head: &str) -> Option<String> {
        request(head.as_bytes(), true)
            .filter(|request| request.like_kubelets)?
            .path
    }

    #[test]
    fn a_probe_keeps_its_path_and_loses_its_query() {
        let probe = "GET /ready?token=secret HTTP/1.1\r\nUser-Agent: kube-probe/1.34\r\n\r\n";
        assert_eq!(kubelets_path(probe).unwrap(), "/ready");
        let renamed = "GET /a HTTP/1.1\r\nUser-Agent: mine\r\nConnection: close\r\n\r\n";
        assert_eq!(kubelets_path(renamed).unwrap(), "/a");
    }

    #[test]
    fn each_segment_loses_its_parameters() {
        let probe = "GET /a;v=1/b;jsessionid=secret;x?y=/z HTTP/1.1\r\nConnection: close\r\n\r\n";
        assert_eq!(kubelets_path(probe).unwrap(), "/a/b");
        let moved = b"HTTP/1.1 302 Found\r\nLocation: /login;jsessionid=secret\r\n";
        assert_eq!(location(moved).unwrap(), "/login");
    }

    #[test]
    fn other_traffic_is_not_kubelets() {
        for head in [
            "POST /a HTTP/1.1\r\nConnection: close\r\n\r\n",
            "GET /a HTTP/1.1\r\nUser-Agent: curl/8\r\n\r\n",
            "GET /a HTTP/1.1\r\nUser-Agent: kube-lifecycle/1.34\r\nConnection: close\r\n\r\n",
            "AUTH secret\r\n",
        ] {
            assert_eq!(kubelets_path(head), None, "{head}");
        }
    }

    #[test]
    fn only_a_status_line_has_a_status() {
        assert_eq!(status(b"HTTP/1.0 503 Busy"), Some(503));
        for head in ["HTTP/1.1 20", "HTTP/1.1 +20 ", "SSH-2.0-200 ", ""] {
            assert_eq!(status(head.as_bytes()), None, "{head}");
        }
    }

    #[test]
    fn a_location_is_its_path() {
        let found =
            |value: &str| location(format!("HTTP/1.1 302 Found\r\nLocation: {value}").as_bytes());
        assert_eq!(found("/a?b\r\n").unwrap(), "/a");
        assert_eq!(found("http://10.0.0.7:80/a\r\n").unwrap(), "/a");
        assert_eq!((found("relative\r\n"), found("/cut-sh")), (None, None));
    }
}
