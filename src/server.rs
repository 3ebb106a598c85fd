//! The server as a program: flags, start-up and shutdown here, and HTTP in the modules below.
//!
//! A request passes `listener` (TLS), `filters` (identity, access, limits, audit) and `routes`, and
//! one for a resource goes on through `handlers` to the registry.

mod audit;
mod discovery;
mod filters;
mod flags;
mod handlers;
mod health;
mod identity;
mod impersonation;
mod listener;
mod namespaces;
mod negotiation;
mod openapi;
mod pki;
mod render;
mod reply;
mod request;
mod routes;
mod tls;
mod watch;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::cache::Cache;
use crate::host::{Host, HostAdmission, Reviews};
use crate::metrics::Metrics;
use crate::program::{self, await_signal};
use crate::registry::{Admission, AdmitAll, Registry};
use crate::storage::format::{self, FormatError};
use crate::storage::{Embedded, Etcd, Store};
use flags::Flags;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What every request can reach.
struct Server {
    registry: Registry,
    metrics: Arc<Metrics>,
    identity: identity::Identity,
    /// `None` without a host.
    reviews: Option<Arc<Reviews>>,
    audit: Option<audit::AuditLog>,
    /// Why objects cannot be served yet, or `None` once they can.
    starting: tokio::sync::watch::Sender<Option<String>>,
    /// A signal has come. The server is unready, but serves on.
    unready: CancellationToken,
    /// The shutdown delay is over. Watches end and connections close.
    closing: CancellationToken,
}

/// Runs `cluster-apiserver` with this process's arguments, until a signal or a fatal error.
pub fn main() -> ExitCode {
    let flags = Flags::parse();
    if let Some(version) = flags.print_openapi {
        println!("{:#}", openapi::document(version));
        return ExitCode::SUCCESS;
    }
    program::run_logged(flags.logging_format, run(flags))
}

async fn run(flags: Flags) -> Result<(), String> {
    let metrics = Arc::new(Metrics::default());
    let cache = Arc::new(Cache::new(open_store(&flags, &metrics).await?));
    let host = if flags.has_host() { Some(Host::connect(flags.kubeconfig.as_deref()).await?) } else { None };
    let wanted = (flags.bind_address, flags.secure_port);
    let listener = TcpListener::bind(wanted)
        .await
        .map_err(|error| format!("cannot listen on {}:{}: {error}", wanted.0, wanted.1))?;
    let address = listener.local_addr().map_err(|error| error.to_string())?;
    let credentials = pki::prepare(&flags, address)?;

    let reviews = host.clone().map(|host| Arc::new(Reviews::new(host)));
    let admission: Arc<dyn Admission> = match host.clone().zip(reviews.clone()) {
        Some((host, reviews)) => Arc::new(HostAdmission::start(host, reviews, metrics.clone())),
        None => Arc::new(AdmitAll),
    };
    let server = Arc::new(Server {
        registry: Registry::new(cache, admission, metrics.clone(), flags.registry_settings()),
        identity: identity::Identity::new(host.as_ref(), flags.client_ca_file.as_deref(), credentials.own_ca)?,
        audit: flags
            .audit_log_path
            .as_deref()
            .map(|path| audit::AuditLog::open(path, flags.audit_log_bodies))
            .transpose()?,
        starting: tokio::sync::watch::Sender::new(Some("the store has not been read yet".into())),
        unready: CancellationToken::new(),
        closing: CancellationToken::new(),
        metrics,
        reviews,
    });
    tracing::info!(%address, standalone = host.is_none(), version = env!("CARGO_PKG_VERSION"), "listening");
    let serving = tokio::spawn(listener::serve(listener, credentials.serving, server.clone()));
    let working = tokio::spawn(work(server.clone(), flags.etcd_compaction_interval, credentials.kubeconfig));
    tokio::select! {
        ended = working => return Err(ended.unwrap_or_else(|error| error.to_string())),
        signalled = await_signal() => signalled?,
    }
    tracing::info!(delay = ?flags.shutdown_delay_duration, "shutting down");
    server.unready.cancel();
    tokio::time::sleep(flags.shutdown_delay_duration).await;
    server.closing.cancel();
    serving.await.map_err(|error| error.to_string())?;
    if let Some(audit) = &server.audit {
        audit.flush().await;
    }
    Ok(())
}

async fn open_store(flags: &Flags, metrics: &Arc<Metrics>) -> Result<Arc<dyn Store>, String> {
    Ok(match flags.etcd_settings() {
        Some(settings) => Arc::new(Etcd::connect(&settings, metrics.clone()).await.map_err(|error| error.to_string())?),
        None => Arc::new(Embedded::open(flags.private_data_dir()?).map_err(|error| error.to_string())?),
    })
}

/// Brings the server up and runs its background work. Returns only with a fatal error.
async fn work(server: Arc<Server>, compaction_interval: Duration, kubeconfig: Option<std::path::PathBuf>) -> String {
    let (registry, cache) = (&server.registry, server.registry.cache());
    let wait = async |why: String| {
        tracing::warn!("waiting for the store: {why}");
        server.starting.send_replace(Some(why));
        tokio::time::sleep(RETRY_PAUSE).await;
    };
    loop {
        match format::check(cache.store()).await {
            Ok(()) => break,
            Err(FormatError::Storage(error)) => wait(error.to_string()).await,
            Err(fatal) => return fatal.to_string(),
        }
    }
    let follower = tokio::spawn({
        let server = server.clone();
        async move { server.registry.cache().run().await }
    });
    let chores = async {
        cache.loaded().await;
        while let Err(error) = registry.install_builtin_definitions().await {
            wait(error.to_string()).await;
        }
        server.starting.send_replace(None);
        tracing::info!(revision = cache.revision(), "ready");
        if let Some(path) = kubeconfig {
            let kubectl = format!("kubectl --kubeconfig {}", path.display());
            println!(
                "Running standalone. Try:\n\n  {kubectl} apply -f examples/quickstart.yaml\n  {kubectl} get cluster-api\n"
            );
        }
        let compaction = async {
            if !compaction_interval.is_zero() {
                cache.compact_every(compaction_interval).await
            }
        };
        let collection = async {
            if server.reviews.is_none() {
                registry.collect_garbage().await
            }
        };
        tokio::join!(registry.keep_census(), compaction, collection);
    };
    tokio::select! {
        ended = follower => format!("the cache stopped following the store: {ended:?}"),
        () = chores => "the background work stopped".into(),
    }
}
