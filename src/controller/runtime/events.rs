//! Events about objects. They are a courtesy: whatever one says is in a status or the log too.

use std::time::Duration;

use kube::runtime::events::{Event, EventType, Recorder, Reporter};

use crate::client::{Client, Typed};
use crate::fleet::Meta;

/// The API's limit on a note.
const NOTE_BYTES: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(5);

pub(in crate::controller) struct Events(Recorder);

/// The pod's name, in a pod.
pub(super) fn instance() -> String {
    std::env::var("HOSTNAME").unwrap_or_else(|_| "cluster-controller".into())
}

impl Events {
    pub fn new(host: &Client) -> Self {
        let reporter = Reporter { controller: "cluster.k8s.io/cluster-controller".into(), instance: Some(instance()) };
        Self(Recorder::new(host.kube.clone(), reporter))
    }

    pub async fn normal(&self, object: &impl Typed, reason: &str, note: &str) {
        self.publish(EventType::Normal, object, reason, note).await
    }

    pub async fn warning(&self, object: &impl Typed, reason: &str, note: &str) {
        self.publish(EventType::Warning, object, reason, note).await
    }

    async fn publish<K: Typed>(&self, type_: EventType, object: &K, reason: &str, note: &str) {
        tracing::info!(kind = %K::kind(&()), object = object.key(), note = ?note, "{reason}");
        let note = Some(note[..note.floor_char_boundary(NOTE_BYTES)].to_owned());
        let event = Event { type_, reason: reason.into(), note, action: reason.into(), secondary: None };
        if let Ok(Err(error)) = tokio::time::timeout(TIMEOUT, self.0.publish(&event, &object.object_ref(&()))).await {
            tracing::debug!(%error, "an Event was not written");
        }
    }
}
