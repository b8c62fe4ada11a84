//! Sends requests through one `kubectl proxy`, on a socket that only this user can reach.

use std::{
    env,
    ffi::OsString,
    fs::Permissions,
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, ChildStderr, Command, Stdio},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use http::{
    HeaderValue, Request, Response,
    header::{CONTENT_TYPE, HOST},
};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use tempfile::TempDir;
use tokio::{net::UnixStream, sync::Mutex, time::sleep};

use crate::cluster::api::Api;

const POLL: Duration = Duration::from_millis(20);
/// A socket's whole path may have about 100 bytes.
const MAX_FOLDER_BYTES: usize = 64;
const MAX_ERROR_BYTES: usize = 1 << 16;

/// It stays in the terminal's foreground, where a credential helper can ask questions. So it must
/// ignore Ctrl-C and a hang-up, after which the debug pod is still to be deleted.
const KUBECTL: &str = r#"trap '' INT HUP; exec kubectl "$@""#;
/// Its input ends with this process, even by SIGKILL. Its arguments are kubectl's id and the folder.
const WATCHDOG: &str =
    r#"trap '' INT HUP TERM QUIT; read -r _; kill -KILL "$1"; command -p rm -rf "$2""#;

struct Running {
    folder: TempDir,
    kubectl: Child,
    watchdog: Option<Child>,
}

impl Running {
    fn start(flags: &[OsString]) -> Result<Self> {
        let base = Some(env::temp_dir()).filter(|it| it.as_os_str().len() <= MAX_FOLDER_BYTES);
        let folder = tempfile::Builder::new()
            .prefix("throttletrace-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(base.as_deref().unwrap_or(Path::new("/tmp")))
            .map_err(|why| anyhow!("no folder for kubectl's socket: {why}; set TMPDIR"))?;
        let kubectl = Command::new("/bin/sh")
            .args(["-c", KUBECTL, "sh"])
            .args(flags)
            // Rancher's servers have a path.
            .args(["proxy", "--append-server-path", "--unix-socket"])
            .arg(folder.path().join("api"))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut running = Self {
            folder,
            kubectl,
            watchdog: None,
        };
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "sh", &running.kubectl.id().to_string()])
            .arg(running.folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        running.watchdog = Some(watchdog);
        let said = running.kubectl.stderr.take().context("no pipe")?;
        thread::Builder::new().spawn(move || relay(said))?;
        Ok(running)
    }

    fn socket(&self) -> PathBuf {
        self.folder.path().join("api")
    }

    /// `None` if kubectl has ended. The caller's timeout bounds the wait.
    async fn connect(&mut self) -> Result<Option<UnixStream>> {
        while self.kubectl.try_wait()?.is_none() {
            match UnixStream::connect(self.socket()).await {
                Ok(stream) => return Ok(Some(stream)),
                Err(_) => sleep(POLL).await,
            }
        }
        Ok(None)
    }
}

impl Drop for Running {
    /// The watchdog goes first, as kubectl's id may be another's once it has been waited for.
    fn drop(&mut self) {
        for child in self.watchdog.iter_mut().chain([&mut self.kubectl]) {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Passes on a credential helper's questions, which may have no newline. kubectl's log of each
/// failed request is left out, as the reply says the same.
fn relay(mut said: ChildStderr) {
    let mut chunk = [0; 8192];
    while let Ok(length @ 1..) = said.read(&mut chunk) {
        for line in chunk[..length].split_inclusive(|byte| *byte == b'\n') {
            match line {
                [
                    b'I' | b'W' | b'E',
                    b'0'..=b'1',
                    b'0'..=b'9',
                    b'0'..=b'3',
                    b'0'..=b'9',
                    b' ',
                    ..,
                ]
                | [b'2', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'/', ..] => {
                    log::debug!("kubectl: {}", line.trim_ascii_end().escape_ascii());
                }
                _ => drop(io::stderr().write_all(line)),
            }
        }
    }
}

struct Proxy {
    flags: Vec<OsString>,
    running: Mutex<Option<Running>>,
}

impl Proxy {
    /// Starts kubectl at the first request, and again if a signal to the whole job has ended it.
    async fn connect(&self) -> Result<UnixStream> {
        let mut running = self.running.lock().await;
        for _ in 0..2 {
            let kubectl = match &mut *running {
                Some(kubectl) => kubectl,
                none => none.insert(Running::start(&self.flags)?),
            };
            match kubectl.connect().await? {
                Some(stream) => return Ok(stream),
                None => *running = None,
            }
        }
        bail!("`kubectl proxy` ended at once; it needs kubectl 1.23 or later")
    }

    async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>> {
        let (mut sender, connection) =
            http1::handshake(TokioIo::new(self.connect().await?)).await?;
        tokio::spawn(connection.with_upgrades());
        (request.headers_mut()).insert(HOST, HeaderValue::from_static("localhost"));
        let response = sender.send_request(request).await?;
        let kind = response.headers().get(CONTENT_TYPE);
        let is_text = kind.is_some_and(|it| it.as_bytes().starts_with(b"text/plain"));
        // The API server's own errors are JSON.
        if response.status().is_server_error() && is_text {
            let said = Limited::new(response.into_body(), MAX_ERROR_BYTES).collect();
            let said = said.await.map(|it| it.to_bytes()).unwrap_or_default();
            bail!("{}", String::from_utf8_lossy(&said));
        }
        Ok(response)
    }
}

/// `flags` are kubectl's own. Needs a runtime.
pub fn api(flags: Vec<OsString>) -> Api {
    let running = Mutex::default();
    let proxy = Arc::new(Proxy { flags, running });
    let service = tower::service_fn(move |request| {
        let proxy = Arc::clone(&proxy);
        async move { proxy.send(request).await }
    });
    Api::through(kube::Client::new(service, "default"))
}
