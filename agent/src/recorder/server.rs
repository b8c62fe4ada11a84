//! Serves `/metrics` and `/healthz`. Each port has a thread of its own, so that no client can hold
//! up tracing.

use std::{
    collections::VecDeque, convert::Infallible, io, net::SocketAddr, thread, time::Duration,
};

use anyhow::{Context, Result, anyhow};
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::{
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    task::JoinHandle,
    time::{sleep, timeout},
};

use throttletrace_core::{render::Exporter, units::SECOND};

use crate::kernel;

/// The oldest gives way, so that idle connections cannot keep a scrape or kubelet out.
const MAX_CONNECTIONS: usize = 16;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(10);
/// With no round for this long, tracing is stuck.
const STUCK_NS: u64 = 60 * SECOND;

pub(super) type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

pub(super) struct Port {
    /// That which named it.
    pub flag: &'static str,
    pub address: SocketAddr,
    /// For a whole exchange.
    pub patience: Duration,
}

/// The two ends of a connection.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

/// Returns the address that it got.
pub fn start(address: SocketAddr, exporter: Exporter) -> Result<SocketAddr> {
    let port = Port {
        flag: "--listen",
        address,
        patience: PATIENCE,
    };
    port.open(move |request, _| answer(request, &exporter))
}

impl Port {
    /// Returns the address that it got.
    pub fn open(
        self,
        answer: impl Fn(&Request<Incoming>, Ends) -> Reply + Clone + Send + 'static,
    ) -> Result<SocketAddr> {
        let Self { flag, address, .. } = self;
        let listener = std::net::TcpListener::bind(address).map_err(|error| {
            anyhow!("cannot listen on {address}: {error}\nGive {flag} a free port on an address of this machine.")
        })?;
        listener.set_nonblocking(true)?;
        let bound = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let listener = {
            let _within = runtime.enter();
            TcpListener::from_std(listener)?
        };
        thread::Builder::new()
            .name(flag.trim_start_matches('-').into())
            .spawn(move || runtime.block_on(self.serve(listener, bound, answer)))
            .with_context(|| format!("cannot start a thread for {flag}"))?;
        Ok(bound)
    }

    async fn serve(
        self,
        listener: TcpListener,
        server: SocketAddr,
        answer: impl Fn(&Request<Incoming>, Ends) -> Reply + Clone + Send + 'static,
    ) {
        let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
        loop {
            let Ok((stream, client)) = listener.accept().await else {
                // Most likely it is out of descriptors.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            open.retain(|task| !task.is_finished());
            if open.len() == MAX_CONNECTIONS {
                open.pop_front().iter().for_each(JoinHandle::abort);
            }
            let (answer, patience) = (answer.clone(), self.patience);
            let service = service_fn(move |request: Request<Incoming>| {
                std::future::ready(Ok::<_, Infallible>(match *request.method() {
                    Method::GET | Method::HEAD => answer(&request, Ends { client, server }),
                    _ => text(StatusCode::METHOD_NOT_ALLOWED, "use GET\n"),
                }))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .half_close(true)
                .max_buf_size(MAX_REQUEST_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            open.push_back(tokio::spawn(async move {
                let _ = timeout(patience, connection).await;
            }));
        }
    }
}

pub(super) fn text(status: StatusCode, body: impl Into<String>) -> Reply {
    let mut response = Response::new(body.into().map_err(io::Error::other).boxed_unsync());
    *response.status_mut() = status;
    let plain = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, plain);
    response
}

fn answer<B>(request: &Request<B>, exporter: &Exporter) -> Reply {
    match request.uri().path() {
        "/metrics" => match exporter.text() {
            Ok(metrics) => text(StatusCode::OK, metrics),
            Err(_) => text(
                StatusCode::INTERNAL_SERVER_ERROR,
                "cannot encode the metrics\n",
            ),
        },
        "/healthz" if kernel::now().since(exporter.metrics().updated) < STUCK_NS => {
            text(StatusCode::OK, "ok\n")
        }
        "/healthz" => text(StatusCode::SERVICE_UNAVAILABLE, "tracing is stuck\n"),
        _ => text(
            StatusCode::NOT_FOUND,
            "there are only /metrics and /healthz\n",
        ),
    }
}
