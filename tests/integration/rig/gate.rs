//! A proxy on loopback between a program and a real API server. It records writes, holds watch
//! events back, and stops the program after a chosen write.

use std::path::PathBuf;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::client::RUNTIME;
use super::{Client, block_on};

pub struct Gate {
    shared: Arc<Shared>,
    folder: tempfile::TempDir,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    upstream: Client,
    writes: Mutex<Vec<String>>,
    /// How many more writes are passed on, and whether the last of them has been carried out.
    allowance: Mutex<(usize, bool)>,
    lagging: watch::Sender<bool>,
}

impl Gate {
    /// Requests go on with the identity of `upstream`.
    pub fn open(upstream: &Client) -> Self {
        let (writes, allowance) = (Mutex::default(), Mutex::new((usize::MAX, false)));
        let shared =
            Arc::new(Shared { upstream: upstream.clone(), writes, allowance, lagging: watch::Sender::new(false) });
        let listener = block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "gate",
            "clusters": [{"name": "gate", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "users": [{"name": "gate", "user": {}}], "contexts": [{"name": "gate", "context": {"cluster": "gate", "user": "gate"}}],
        });
        let (router, folder) =
            (axum::Router::new().fallback(forward).with_state(shared.clone()), tempfile::tempdir().unwrap());
        let _task = AbortOnDropHandle::new(RUNTIME.spawn(async { axum::serve(listener, router).await.unwrap() }));
        let gate = Self { shared, folder, _task };
        std::fs::write(gate.kubeconfig(), config.to_string()).unwrap();
        gate
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// The writes since this was last called, each as its method and path.
    pub fn take_writes(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.writes.lock())
    }

    pub fn lag(&self, is_lagging: bool) {
        self.shared.lagging.send_replace(is_lagging);
    }

    /// Passes on `count` more writes. The last of them is carried out but never answered.
    pub fn stop_after(&self, count: usize) {
        *self.shared.allowance.lock() = (count, false);
    }

    pub fn has_stopped(&self) -> bool {
        self.shared.allowance.lock().1
    }
}

async fn forward(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let (path, body) = (parts.uri.to_string(), axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default());
    let mut left = None;
    if parts.method != "GET" && !path.contains("dryRun") {
        let mut allowance = shared.allowance.lock();
        left = Some(allowance.0);
        allowance.0 = allowance.0.saturating_sub(1);
    }
    if left == Some(0) {
        return std::future::pending().await;
    }
    shared.writes.lock().extend(left.map(|_| format!("{} {}", parts.method, parts.uri.path())));
    let content_type = parts.headers.get("content-type").map_or("", |value| value.to_str().unwrap());
    let answer = shared
        .upstream
        .request(parts.method.as_str(), &path, content_type, String::from_utf8_lossy(&body).into())
        .await;
    if left == Some(1) {
        shared.allowance.lock().1 = true;
        return std::future::pending().await;
    }
    let Some(answer) = answer else { return Response::builder().status(502).body(Body::empty()).unwrap() };
    let is_watch = path.contains("watch=true");
    let delay = move |chunk| {
        let mut lagging = shared.lagging.subscribe();
        async move {
            lagging
                .wait_for(|is_lagging| !(is_watch && *is_lagging))
                .await
                .map(drop)
                .map_or_else(|error| Err(axum::Error::new(error)), |()| chunk)
        }
    };
    answer.map(|body| Body::from_stream(Body::new(body).into_data_stream().then(delay)))
}
