//! Sends one HTTP probe the way kubelet does.

use std::{io, net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
    time::timeout,
};

const TIMEOUT: Duration = Duration::from_secs(1);

async fn exchange(address: SocketAddr, path: &str) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::from_secs(1)))?;
    let mut stream = socket.connect(address).await?;
    let request = format!(
        "GET {path} HTTP/1.1\r\nHost: {address}\r\nUser-Agent: kube-probe/demo\r\nAccept: */*\r\nConnection: close\r\n\r\n"
    );
    stream.write_all(request.as_bytes()).await?;
    stream.read(&mut [0; 512]).await.map(drop)
}

/// The result is for the tracer to find.
pub async fn get(address: SocketAddr, path: &str) {
    let result = timeout(TIMEOUT, exchange(address, path)).await;
    log::debug!("{path}: {result:?}");
}
