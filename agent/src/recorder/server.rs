//! Serves `/metrics` and `/healthz`, on a thread of its own so that no client can hold up tracing.

use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, thread, time::Duration};

use anyhow::{Context, Result, anyhow};
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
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

/// Returns the address that it got.
pub fn start(address: SocketAddr, exporter: Exporter) -> Result<SocketAddr> {
    let listener = std::net::TcpListener::bind(address).map_err(|error| {
        anyhow!("cannot listen on {address}: {error}\nGive --listen a free port on an address of this machine.")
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
        .name("metrics".into())
        .spawn(move || runtime.block_on(serve(listener, exporter)))
        .context("cannot start a thread for --listen")?;
    Ok(bound)
}

async fn serve(listener: TcpListener, exporter: Exporter) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely it is out of descriptors.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        if open.len() == MAX_CONNECTIONS {
            open.pop_front().iter().for_each(JoinHandle::abort);
        }
        let exporter = exporter.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(&request, &exporter)))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        open.push_back(tokio::spawn(async {
            let _ = timeout(PATIENCE, connection).await;
        }));
    }
}

fn answer<B>(request: &Request<B>, exporter: &Exporter) -> Response<String> {
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    let (status, body) = match request.uri().path() {
        "/metrics" | "/healthz" if !is_read => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
        "/metrics" => match exporter.text() {
            Ok(text) => (StatusCode::OK, text),
            Err(_) => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "cannot encode the metrics\n".into(),
            ),
        },
        "/healthz" if kernel::now().since(exporter.metrics().updated) < STUCK_NS => {
            (StatusCode::OK, "ok\n".into())
        }
        "/healthz" => (StatusCode::SERVICE_UNAVAILABLE, "tracing is stuck\n".into()),
        _ => (
            StatusCode::NOT_FOUND,
            "there are only /metrics and /healthz\n".into(),
        ),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let plain = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, plain);
    response
}
