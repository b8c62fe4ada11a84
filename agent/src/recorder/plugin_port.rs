//! Answers the plugin's `top` and `incidents`. It listens on the loopback, which in a pod only a
//! port-forward reaches, so the API server decides who may ask.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use futures_util::stream;
use http::{Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;

use super::server::{Ends, Port, Reply, text};
use crate::{
    captures::{Listing, Saved},
    kernel,
};
use throttletrace_core::{render::Exporter, units::SECOND};

/// For the largest incident over a slow link.
const PATIENCE: Duration = Duration::from_secs(300);
/// With no round for this long, what it knows says nothing of now.
const STALE_NS: u64 = 15 * SECOND;
const CHUNK_BYTES: u64 = 64 << 10;

/// Returns the address that it got.
pub fn start(port: u16, exporter: Exporter, dir: PathBuf) -> Result<SocketAddr> {
    let port = Port {
        flag: "--plugin-port",
        address: (Ipv4Addr::LOCALHOST, port).into(),
        patience: PATIENCE,
    };
    port.open(move |request, ends| {
        answer(request.uri().path(), ends, &exporter, &dir)
            .unwrap_or_else(|error| text(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    })
}

fn answer(path: &str, ends: Ends, exporter: &Exporter, dir: &Path) -> io::Result<Reply> {
    // A sidecar shares this loopback, and outside a pod so does every user of the machine.
    let own = rustix::process::geteuid().as_raw();
    if user_of_client(ends)?.is_none_or(|user| user != 0 && user != own) {
        return Ok(text(StatusCode::FORBIDDEN, "it answers only root"));
    }
    let reply = match Vec::from_iter(path.split('/'))[..] {
        ["", "standings", namespace] => {
            let metrics = exporter.metrics();
            if kernel::now().since(metrics.updated) > STALE_NS {
                return Ok(text(StatusCode::SERVICE_UNAVAILABLE, "it is not tracing"));
            }
            let mut view = metrics.standings.view();
            drop(metrics);
            (view.containers).retain(|it| namespace.is_empty() || it.name.namespace == namespace);
            serde_json::to_string(&view)?
        }
        ["", "incidents"] => serde_json::to_string(&Listing::of(dir)?)?,
        ["", "incidents", name] if Saved::read(&dir.join(name)).is_ok_and(|it| it.is_some()) => {
            return Ok(file(File::open(dir.join(name))?));
        }
        _ => return Ok(text(StatusCode::NOT_FOUND, "it has no such thing")),
    };
    Ok(text(StatusCode::OK, reply))
}

/// Piece by piece, as an incident may be larger than the recorder's memory.
fn file(file: File) -> Reply {
    let chunks = std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        match (&file).take(CHUNK_BYTES).read_to_end(&mut chunk) {
            Ok(0) => None,
            read => Some(read.map(|_| Frame::data(chunk.into()))),
        }
    });
    Response::new(StreamBody::new(stream::iter(chunks)).boxed_unsync())
}

/// Who opened the client's socket, which is in this network namespace too.
fn user_of_client(ends: Ends) -> io::Result<Option<u32>> {
    let written = |address| match address {
        SocketAddr::V4(it) => {
            let host = u32::from_ne_bytes(it.ip().octets());
            format!("{host:08X}:{:04X}", it.port())
        }
        SocketAddr::V6(_) => String::new(),
    };
    let wanted = [ends.client, ends.server].map(written);
    for line in BufReader::new(File::open("/proc/thread-self/net/tcp")?).lines() {
        // A socket that has been closed has no inode, and shows as root's.
        if let [_, from, to, _, _, _, _, user, _, inode, ..] =
            Vec::from_iter(line?.split_whitespace())[..]
            && [from, to] == wanted
            && inode != "0"
        {
            return Ok(user.parse().ok());
        }
    }
    Ok(None)
}
