//! TokenReviews and SubjectAccessReviews, remembered for a few seconds.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::digest;
use http::Method;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;

use super::{Error, Host};
use crate::meta::{ApiError, Subject, User};

const LIFETIME: Duration = Duration::from_secs(10);
const CAPACITY: usize = 8192;

/// Something that a user wants to do: to a resource, or else to a `path`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Access {
    pub verb: String,
    pub path: String,
    pub group: String,
    pub version: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub field_selector: String,
    pub label_selector: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Decision {
    pub allowed: bool,
    pub reason: String,
}

impl Access {
    /// The 403, in the words of kube-apiserver.
    pub fn refusal(&self, user: &User, reason: &str) -> ApiError {
        let Self { verb, path, group, resource, subresource, namespace, name, .. } = self;
        let (user, reason) = (&user.username, if reason.is_empty() { String::new() } else { format!(": {reason}") });
        if resource.is_empty() {
            return ApiError::new(
                403,
                "Forbidden",
                format!("forbidden: User {user:?} cannot {verb} path {path:?}{reason}"),
            );
        }
        let what = if subresource.is_empty() { resource.clone() } else { format!("{resource}/{subresource}") };
        let scope = if namespace.is_empty() {
            "at the cluster scope".into()
        } else {
            format!("in the namespace {namespace:?}")
        };
        let why = format_args!("User {user:?} cannot {verb} resource {what:?} in API group {group:?} {scope}{reason}");
        ApiError::forbidden(Subject { group, kind: resource, name }, why)
    }
}

pub(crate) struct Reviews {
    host: Host,
    /// By the token's SHA-256, so that no token is kept.
    tokens: Recent<Vec<u8>, Option<Arc<User>>>,
    decisions: Recent<(Arc<User>, Access), Decision>,
}

impl Reviews {
    pub fn new(host: Host) -> Self {
        Self { host, tokens: Recent(Mutex::default()), decisions: Recent(Mutex::default()) }
    }

    /// `None` for a token that the host does not accept.
    pub async fn authenticate(&self, token: &str) -> Result<Option<Arc<User>>, Error> {
        let ask = async || {
            let review =
                json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
            let review = self.host.call(Method::POST, "/apis/authentication.k8s.io/v1/tokenreviews", &review).await?;
            let user =
                User::deserialize(&review["status"]["user"]).ok().filter(|_| review["status"]["authenticated"] == true);
            Ok(user.map(|user| Arc::new(user.with_implied_group())))
        };
        self.tokens.get(digest::digest(&digest::SHA256, token.as_bytes()).as_ref().to_vec(), ask).await
    }

    pub async fn decide(&self, user: &Arc<User>, access: &Access) -> Result<Decision, Error> {
        if user.is_master() {
            return Ok(Decision { allowed: true, reason: String::new() });
        }
        let ask = async || {
            let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec(user, access)});
            let review =
                self.host.call(Method::POST, "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await?;
            Ok(Decision::deserialize(&review["status"]).unwrap_or_default())
        };
        self.decisions.get((user.clone(), access.clone()), ask).await
    }

    /// Returns the host's reason for allowing it.
    pub async fn require(&self, user: &Arc<User>, access: &Access) -> Result<String, ApiError> {
        match self.decide(user, access).await {
            Ok(Decision { allowed: true, reason }) => Ok(reason),
            Ok(Decision { reason, .. }) => Err(access.refusal(user, &reason)),
            Err(error) => Err(ApiError::internal(format_args!("the access review failed: {error}"))),
        }
    }
}

fn spec(user: &User, access: &Access) -> serde_json::Value {
    let Access { verb, path, group, version, resource, subresource, namespace, name, field_selector, label_selector } =
        access;
    let mut spec = json!({"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra});
    if resource.is_empty() {
        spec["nonResourceAttributes"] = json!({"verb": verb, "path": path});
        return spec;
    }
    spec["resourceAttributes"] = json!({
        "verb": verb, "group": group, "version": version, "resource": resource, "subresource": subresource,
        "namespace": namespace, "name": name,
    });
    for (field, selector) in [("fieldSelector", field_selector), ("labelSelector", label_selector)] {
        if !selector.is_empty() {
            spec["resourceAttributes"][field] = json!({"rawSelector": selector});
        }
    }
    spec
}

/// Answers by question, each with when it was asked. Those who ask at once share one call, and errors are not kept.
struct Recent<K, V>(Mutex<HashMap<K, Asked<V>>>);

type Asked<V> = (Instant, Arc<OnceCell<V>>);

impl<K: Eq + Hash, V: Clone> Recent<K, V> {
    async fn get(&self, key: K, ask: impl AsyncFnOnce() -> Result<V, Error>) -> Result<V, Error> {
        self.cell(key).get_or_try_init(|| ask()).await.cloned()
    }

    fn cell(&self, key: K) -> Arc<OnceCell<V>> {
        let (mut answers, now) = (self.0.lock(), Instant::now());
        if let Some((_, cell)) = answers.get(&key).filter(|(asked, _)| now - *asked < LIFETIME) {
            return cell.clone();
        }
        if answers.len() >= CAPACITY {
            let mut room = CAPACITY / 2;
            answers.retain(|_, (asked, _)| {
                now - *asked < LIFETIME && room.checked_sub(1).map(|left| room = left).is_some()
            });
        }
        answers.entry(key).insert_entry((now, Arc::default())).get().1.clone()
    }
}
