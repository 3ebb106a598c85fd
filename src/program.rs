//! What the programs share at start and at the end: logging, the runtime, signals.

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::ValueEnum;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::meta::body::STACK_BYTES;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Runs `work` with logging on, and logs its failure.
pub(crate) fn run_logged(format: LogFormat, work: impl Future<Output = Result<(), String>>) -> ExitCode {
    // kube's client logs what it fails to parse, and its watcher repeats errors that are reported here.
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| EnvFilter::new("warn,cluster_apiserver=info,kube_client=off,kube_runtime=off,russh=off"));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    // Fails only if the embedding program has set up logging already.
    let _ = match format {
        LogFormat::Json => logger.json().flatten_event(true).try_init(),
        LogFormat::Text => logger.with_ansi(std::io::stderr().is_terminal()).try_init(),
    };
    match run(work) {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            tracing::error!("{why}");
            ExitCode::FAILURE
        }
    }
}

pub(crate) fn run<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    // Fails only if the embedding program has chosen a provider already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build();
    runtime.map_err(|error| error.to_string())?.block_on(work)
}

/// Returns at SIGTERM or SIGINT.
pub(crate) async fn await_signal() -> Result<(), String> {
    let listen = |kind| signal(kind).map_err(|error| format!("cannot handle signals: {error}"));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}
