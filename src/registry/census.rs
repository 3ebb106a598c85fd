//! Counts stored provider values by version, for each definition's status.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Address, Change, Registry, WriteOptions};
use crate::api::{ProviderDefinition, Resource, Subresource};
use crate::cache::{Collection, Entry};
use crate::meta::{ApiError, lookup};
use crate::provider::Providers;
use crate::storage::Revision;

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
/// The pause after a count is this many times as long as the count, to bound its share of the CPU.
const PAUSE_FACTOR: u32 = 20;

/// By `DEFINITION/VERSION`. Versions that are not in use are absent.
type Counts = BTreeMap<String, usize>;

/// Remembers the versions in each object, so that a count reads only what has changed.
#[derive(Default)]
pub(super) struct Census {
    providers: Arc<Providers>,
    versions: HashMap<(Revision, Arc<str>), Box<[String]>>,
}

impl Census {
    /// Counts on a thread that may block.
    pub async fn count_aside(
        mut self,
        registry: &Registry,
        providers: &Arc<Providers>,
    ) -> Result<(Self, Counts), ApiError> {
        if !Arc::ptr_eq(&self.providers, providers) {
            self = Self { providers: providers.clone(), versions: HashMap::new() };
        }
        let collections = registry.cache.everything();
        tokio::task::spawn_blocking(move || self.count(&collections)).await.map_err(ApiError::internal)
    }

    fn count(mut self, collections: &[Collection]) -> (Self, Counts) {
        let (mut known, mut counts) = (std::mem::take(&mut self.versions), Counts::new());
        for entry in collections.iter().flat_map(Collection::iter).filter(|entry| !entry.resource.slots.is_empty()) {
            let id = (entry.revision, entry.key.clone());
            let versions = known.remove(&id).unwrap_or_else(|| self.versions_in(entry));
            versions.iter().for_each(|version| *counts.entry(version.clone()).or_default() += 1);
            self.versions.insert(id, versions);
        }
        (self, counts)
    }

    fn versions_in(&self, entry: &Entry) -> Box<[String]> {
        let object = entry.object().unwrap_or_default();
        let forms = entry
            .resource
            .slots
            .iter()
            .filter_map(|slot| self.providers.recognise(slot.target, lookup(&object, slot.path)?));
        forms.map(|form| form.to_string()).collect()
    }
}

impl Registry {
    /// Keeps each definition's status current. Never returns.
    pub async fn keep_census(&self) {
        let (mut census, mut counted, mut pause) = (Census::default(), Vec::new(), SHORTEST_PAUSE);
        loop {
            tokio::time::sleep(pause).await;
            let editions: Vec<_> = Resource::all().iter().map(|resource| self.cache.edition(resource)).collect();
            if editions == counted {
                continue;
            }
            let started = Instant::now();
            let outcome = async {
                // A replica that lags must not overwrite a newer count.
                self.cache.catch_up().await?;
                let counts;
                (census, counts) = std::mem::take(&mut census).count_aside(self, &self.providers()).await?;
                pause = SHORTEST_PAUSE.max(started.elapsed() * PAUSE_FACTOR).min(Duration::from_secs(60));
                self.publish(&counts).await
            };
            match outcome.await {
                Ok(()) => counted = editions,
                Err(error) => tracing::warn!(%error, "could not update the status of the ProviderDefinitions"),
            }
        }
    }

    async fn publish(&self, counts: &Counts) -> Result<(), ApiError> {
        let entries: Vec<_> =
            self.cache.snapshot(Resource::of::<ProviderDefinition>()).objects.iter().cloned().collect();
        for entry in entries {
            let definition = entry.object()?;
            let names = definition["spec"]["versions"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|version| version["name"].as_str());
            let used = names.map(
                |name| json!({"name": name, "count": counts.get(&format!("{}/{name}", entry.name())).unwrap_or(&0)}),
            );
            let status = json!({"observedGeneration": definition["metadata"]["generation"], "storedVersions": used.collect::<Value>()});
            if definition["status"] != status {
                let call =
                    self.internal_call(Address { subresource: Some(Subresource::Status), ..Address::of(&entry) });
                match self
                    .write(&call, &Change::merge_patch(json!({"status": status})), &WriteOptions::internal())
                    .await
                {
                    Err(error) if error.code != 404 => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
