//! Accepts connections, and hands each request the certificate of its connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;
use tower::Service;

use super::identity::Peer;
use super::tls::{self, ServingCertificate};
use super::{Server, routes};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HEADER_TIMEOUT: Duration = Duration::from_secs(32);
const HEADER_BYTES: u32 = 1 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// The host sends all its users' requests and watches down one connection.
const STREAMS: u32 = 10_000;
/// Within the 30 s that a pod has by default.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

/// Returns when the server is closing and its requests have drained.
pub(super) async fn serve(listener: TcpListener, certificate: Arc<ServingCertificate>, server: Arc<Server>) {
    let (acceptor, router) =
        (TlsAcceptor::from(Arc::new(tls::server_config(certificate))), routes::router(server.clone()));
    let connections = TaskTracker::new();
    while let Some(accepted) = server.closing.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, address)) => {
                drop(connections.spawn(connection(socket, address, acceptor.clone(), router.clone(), server.clone())))
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    if tokio::time::timeout(DRAIN_TIMEOUT, connections.wait()).await.is_err() {
        tracing::warn!(connections = connections.len(), "closing connections that did not drain");
    }
}

async fn connection(
    socket: TcpStream,
    address: SocketAddr,
    acceptor: TlsAcceptor,
    router: Router,
    server: Arc<Server>,
) {
    // Without it the connection is only slower.
    let _ = socket.set_nodelay(true);
    let stream = match tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await {
        Ok(Ok(stream)) => stream,
        // Probes hang up early all the time, so this is no warning.
        failed => return tracing::debug!(%address, error = ?failed.map(Result::err), "TLS handshake failed"),
    };
    let peer = Arc::new(Peer::new(address, stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec()));
    let service = hyper::service::service_fn(move |mut request: http::Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        router.clone().call(request)
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_headers(1000);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(STREAMS)
        .max_header_list_size(HEADER_BYTES)
        // Many of the host's users can hang up at once, which must not cost the others their connection.
        .max_pending_accept_reset_streams(STREAMS as usize);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    let ended = tokio::select! {
        ended = &mut connection => ended,
        () = server.closing.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = ended {
        tracing::debug!(%address, %error, "connection failed");
    }
}
