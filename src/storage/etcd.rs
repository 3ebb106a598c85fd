//! The store in etcd.
//!
//! etcd-client balances over endpoints but does not fail over, so there is a client for each
//! member, and all calls go to one until it fails.

mod feed;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, GetOptions, Identity, KeyValue, KvClient, ResponseHeader,
    TlsOptions, Txn, TxnOp, TxnOpResponse,
};
use tonic::Code;

use super::{Error, Feed, Record, Revision, Store, Swap};
use crate::meta::with_causes;
use crate::metrics::Metrics;

/// A member that is silent for the sum of these is given up, which fails its calls and its watch.
const PING_INTERVAL: Duration = Duration::from_secs(6);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const RANGE_TIMEOUT: Duration = Duration::from_secs(30);
/// Long enough for an election, during which every member refuses.
const RETRY_WINDOW: Duration = Duration::from_secs(4);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
pub(crate) struct EtcdSettings {
    pub endpoints: Vec<String>,
    pub prefix: String,
    pub ca_file: Option<PathBuf>,
    /// The certificate and its key.
    pub identity_files: Option<(PathBuf, PathBuf)>,
}

pub(crate) struct Etcd {
    members: Arc<Members>,
    /// Ends in a slash.
    prefix: String,
    metrics: Arc<Metrics>,
}

struct Members {
    all: Vec<Member>,
    preferred: AtomicUsize,
}

#[derive(Clone)]
struct Member {
    index: usize,
    endpoint: String,
    client: Client,
    kv: KvClient,
}

impl Members {
    fn preferred(&self) -> &Member {
        &self.all[self.preferred.load(Ordering::Relaxed)]
    }

    /// Moves on from a member, unless another call has done so already.
    fn avoid(&self, index: usize) {
        let _ =
            self.preferred.compare_exchange(index, (index + 1) % self.all.len(), Ordering::Relaxed, Ordering::Relaxed);
    }
}

impl Etcd {
    /// Connects lazily: this fails only on bad settings.
    pub async fn connect(settings: &EtcdSettings, metrics: Arc<Metrics>) -> Result<Self, Error> {
        let mut all = Vec::new();
        for (index, endpoint) in settings.endpoints.iter().enumerate() {
            let client = Client::connect([endpoint], Some(connect_options(settings, endpoint)?)).await;
            let client =
                client.map_err(|error| Error::Failed(format!("etcd endpoint {endpoint}: {}", with_causes(&error))))?;
            let kv = client.kv_client().max_decoding_message_size(usize::MAX);
            all.push(Member { index, endpoint: endpoint.clone(), client, kv });
        }
        let members = Arc::new(Members { all, preferred: AtomicUsize::new(0) });
        Ok(Self { members, prefix: format!("{}/", settings.prefix.trim_end_matches('/')), metrics })
    }

    /// Tries one member after another. Also says whether a failed try may have taken effect.
    async fn call<T, F>(
        &self,
        operation: &'static str,
        limit: Duration,
        request: impl Fn(&Member) -> F,
    ) -> (Result<T, Error>, bool)
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let (started, mut tries, mut in_doubt) = (Instant::now(), 0, false);
        let outcome = loop {
            let member = self.members.preferred();
            let error = match tokio::time::timeout(limit, request(member)).await {
                Ok(Ok(reply)) => break Ok(reply),
                Ok(Err(error)) => classify(&member.endpoint, &error),
                Err(_) => Error::Unknown(format!("etcd at {} did not answer within {limit:?}", member.endpoint)),
            };
            in_doubt |= matches!(error, Error::Unknown(_));
            let (Error::Unknown(why) | Error::Unavailable(why)) = error else { break Err(error) };
            self.members.avoid(member.index);
            tries += 1;
            if tries % self.members.all.len() == 0 {
                if started.elapsed() > RETRY_WINDOW {
                    break Err(Error::Unavailable(why));
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        };
        self.metrics.storage_call(operation, started.elapsed(), outcome.is_ok());
        (outcome, in_doubt)
    }

    fn key(&self, key: &str) -> String {
        [&self.prefix, key].concat()
    }
}

fn connect_options(settings: &EtcdSettings, endpoint: &str) -> Result<ConnectOptions, Error> {
    let read = |path: &PathBuf| {
        std::fs::read(path).map_err(|error| Error::Failed(format!("cannot read {}: {error}", path.display())))
    };
    let options = ConnectOptions::new()
        .with_connect_timeout(PING_TIMEOUT)
        .with_keep_alive(PING_INTERVAL, PING_TIMEOUT)
        .with_keep_alive_while_idle(false)
        // A member that is cut off from the others would otherwise keep a watch open and silent.
        .with_require_leader(true);
    let has_files = settings.ca_file.is_some() || settings.identity_files.is_some();
    if endpoint.starts_with("http://") || !(has_files || endpoint.starts_with("https://")) {
        return Ok(options);
    }
    let ca = settings
        .ca_file
        .as_ref()
        .ok_or_else(|| Error::Failed(format!("etcd endpoint {endpoint} needs --etcd-cafile")))?;
    let mut tls = TlsOptions::new().ca_certificate(Certificate::from_pem(read(ca)?));
    if let Some((certificate, key)) = &settings.identity_files {
        tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
    }
    Ok(options.with_tls(tls))
}

fn classify(endpoint: &str, error: &etcd_client::Error) -> Error {
    let etcd_client::Error::GRpcStatus(status) = error else {
        return Error::Unknown(format!("etcd at {endpoint}: {}", with_causes(error)));
    };
    let cause = std::error::Error::source(status).map(with_causes);
    let why = format!("etcd at {endpoint}: {}", cause.as_deref().unwrap_or(status.message()));
    let says = |words: &[&str]| words.iter().any(|word| why.contains(word));
    match status.code() {
        Code::OutOfRange if says(&["compacted"]) => Error::Compacted,
        _ if says(&["request is too large", "larger than max"]) => Error::TooLarge,
        _ if says(&["database space exceeded"]) => {
            Error::Failed(format!("{why}; defragment etcd or raise its quota, then run `etcdctl alarm disarm`"))
        }
        // These are refused before they are proposed.
        _ if says(&["connect error", "dns error", "etcdserver: no leader", "too many requests", "certificate"]) => {
            Error::Unavailable(why)
        }
        Code::PermissionDenied | Code::Unauthenticated | Code::InvalidArgument | Code::OutOfRange => Error::Failed(why),
        _ => Error::Unknown(why),
    }
}

fn revision_of(header: Option<&ResponseHeader>) -> Revision {
    header.map_or(0, |header| header.revision() as Revision)
}

fn record(pair: &KeyValue) -> Record {
    Record { value: Bytes::copy_from_slice(pair.value()), revision: pair.mod_revision() as Revision }
}

/// `None` for a key outside the prefix.
fn relative_key(pair: &KeyValue, prefix: &str) -> Option<String> {
    Some(String::from_utf8_lossy(pair.key().strip_prefix(prefix.as_bytes())?).into_owned())
}

#[async_trait]
impl Store for Etcd {
    async fn revision(&self) -> Result<Revision, Error> {
        let request = |member: &Member| {
            let (mut kv, key) = (member.kv.clone(), self.prefix.clone());
            async move { kv.get(key, None).await }
        };
        Ok(revision_of(self.call("getCurrentResourceVersion", CALL_TIMEOUT, request).await.0?.header()))
    }

    async fn range(&self, start: &str, end: &str, at: Revision, limit: usize) -> Result<Vec<(String, Record)>, Error> {
        let options = GetOptions::new().with_range(self.key(end)).with_revision(at as i64).with_limit(limit as i64);
        let request = |member: &Member| {
            let (mut kv, start, options) = (member.kv.clone(), self.key(start), options.clone());
            async move { kv.get(start, Some(options)).await }
        };
        let reply = self.call("list", RANGE_TIMEOUT, request).await.0?;
        Ok(reply.kvs().iter().filter_map(|pair| Some((relative_key(pair, &self.prefix)?, record(pair)))).collect())
    }

    async fn swap(&self, key: &str, expected: Option<Revision>, value: Option<Bytes>) -> Result<Swap, Error> {
        let key = self.key(key);
        let request = |member: &Member| {
            let write = match &value {
                Some(value) => TxnOp::put(key.as_str(), value.to_vec(), None),
                None => TxnOp::delete(key.as_str(), None),
            };
            let unchanged = Compare::mod_revision(key.as_str(), CompareOp::Equal, expected.unwrap_or(0) as i64);
            let transaction = Txn::new().when([unchanged]).and_then([write]).or_else([TxnOp::get(key.as_str(), None)]);
            let mut kv = member.kv.clone();
            async move { kv.txn(transaction).await }
        };
        let operation = if value.is_none() {
            "delete"
        } else if expected.is_none() {
            "create"
        } else {
            "update"
        };
        // Repeating the comparison is safe: at most one try can pass it. But if a later try fails
        // it, the change that it found may be an earlier try's.
        match self.call(operation, CALL_TIMEOUT, request).await {
            (Ok(reply), _) if reply.succeeded() => Ok(Swap::Committed(revision_of(reply.header()))),
            (Ok(_), true) => Err(Error::Unknown("an etcd member failed while it was handling the write".into())),
            (Err(error), true) => Err(Error::Unknown(error.to_string())),
            (reply, false) => Ok(Swap::Stale(match reply?.op_responses().pop() {
                Some(TxnOpResponse::Get(found)) => found.kvs().first().map(record),
                _ => None,
            })),
        }
    }

    async fn watch(&self, after: Revision, with_previous: bool) -> Result<Box<dyn Feed>, Error> {
        let open = |member: &Member| {
            feed::EtcdFeed::open(self.members.clone(), member.index, &self.prefix, after, with_previous)
        };
        Ok(Box::new(self.call("watch", CALL_TIMEOUT, open).await.0?))
    }

    async fn compact(&self, revision: Revision) -> Result<(), Error> {
        let request = |member: &Member| {
            let mut kv = member.kv.clone();
            async move { kv.compact(revision as i64, None).await }
        };
        match self.call("compact", RANGE_TIMEOUT, request).await.0 {
            // Another replica has been there.
            Ok(_) | Err(Error::Compacted) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
