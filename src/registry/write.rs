//! The write path: create, update, patch and apply, on an object or its subresources.
//!
//! A write starts from the cached object, and normally costs one compare-and-swap. The cache may lag,
//! so an outcome that commits nothing stands only once a consistent read confirms its starting point.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use super::{Attributes, Call, Change, Operation, Registry, WriteOptions, lifecycle};
use crate::api::{ProviderDefinition, scale};
use crate::cache::{Entry, storage_key};
use crate::meta::body::MAX_DEPTH;
use crate::meta::{ApiError, Object, Subject, depth};
use crate::patch::ownership::same_but_for_times;
use crate::storage::{Record, Revision, Swap};

/// What etcd accepts by default, less room for the key. The embedded store holds to the same.
const LARGEST_OBJECT: usize = (3 << 19) - 4096;
const NAME_TRIES: usize = 8;

pub(crate) struct Written {
    /// As the caller sees it: in its view, or as a Scale.
    pub object: Value,
    pub created: bool,
}

/// How one try at a write or deletion ended.
pub(super) enum Attempt<T> {
    Committed(T),
    /// A dry run, or nothing to change.
    Unwritten(T),
    /// The store has something other than what the try started from.
    Stale(Option<Record>),
}

impl Registry {
    pub async fn write(&self, call: &Call, change: &Change, options: &WriteOptions) -> Result<Written, ApiError> {
        let write = Write { registry: self, call, change, options };
        let mut written = match change {
            Change::Create(_) => self.create(&write).await?,
            _ => self.until_settled(call, |current| write.attempt(current)).await?,
        };
        if call.resource().is::<ProviderDefinition>() {
            // So that the caller's next request meets the definition, at least on this replica.
            let _ = self.cache.catch_up().await;
        }
        match call.is_scale() {
            true => written.object = scale::of(&written.object),
            false => call.warn(self.show(&call.view, call.resource(), &mut written.object).1),
        }
        Ok(written)
    }

    async fn create(&self, write: &Write<'_>) -> Result<Written, ApiError> {
        let generates_name = matches!(write.change, Change::Create(object) if object.name().is_empty());
        for _ in 0..if generates_name { NAME_TRIES } else { 1 } {
            if let Attempt::Committed(written) | Attempt::Unwritten(written) = write.attempt(None).await? {
                return Ok(written);
            }
        }
        let name = write.call.notes.created_name.lock().clone().unwrap_or_default();
        Err(ApiError::already_exists(write.call.resource().subject(&name)))
    }

    /// Repeats `attempt` until it has run on the object as the store really has it.
    pub(super) async fn until_settled<T, F>(
        &self,
        call: &Call,
        attempt: impl Fn(Option<Arc<Entry>>) -> F,
    ) -> Result<T, ApiError>
    where
        F: Future<Output = Result<Attempt<T>, ApiError>>,
    {
        let (resource, key) = (call.resource(), call.address.key());
        let (mut current, mut confirmed) = (self.cache.peek(resource, &key), false);
        loop {
            let started_from = current.as_ref().map(|entry| entry.revision);
            let outcome = match attempt(current).await {
                Ok(Attempt::Committed(result)) => return Ok(result),
                Ok(Attempt::Stale(record)) => {
                    (current, confirmed) =
                        (record.map(|record| Arc::new(Entry::decode(resource, &key, &record))), true);
                    continue;
                }
                Ok(Attempt::Unwritten(result)) => Ok(result),
                // The write may have happened, and must not be tried again.
                Err(error) if error.code >= 503 => return Err(error),
                Err(error) => Err(error),
            };
            if confirmed {
                return outcome;
            }
            self.cache.catch_up().await?;
            (current, confirmed) = (self.cache.peek(resource, &key), true);
            if current.as_ref().map(|entry| entry.revision) == started_from {
                return outcome;
            }
        }
    }

    /// Stores `object` under `key`, or deletes the key, and gives `object` its new `resourceVersion`.
    pub(super) async fn commit(
        &self,
        key: &str,
        expected: Option<Revision>,
        object: Option<&mut Value>,
    ) -> Result<Swap, ApiError> {
        let Some(object) = object else { return Ok(self.cache.store().swap(key, expected, None).await?) };
        object.take_meta("resourceVersion");
        let swap = self.cache.store().swap(key, expected, Some(encode(object)?.into())).await?;
        if let Swap::Committed(revision) = swap {
            object.set_meta("resourceVersion", revision.to_string());
        }
        Ok(swap)
    }
}

fn encode(object: &Value) -> Result<Vec<u8>, ApiError> {
    let mut json = Vec::with_capacity(4096);
    serde_json::to_writer(&mut json, object).map_err(ApiError::internal)?;
    if json.len() > LARGEST_OBJECT {
        return Err(ApiError::too_large(format_args!(
            "the object has {} bytes, and at most {LARGEST_OBJECT} can be stored",
            json.len()
        )));
    }
    if depth(object) > MAX_DEPTH {
        return Err(ApiError::bad_request(format!("the object is nested more than {MAX_DEPTH} levels deep")));
    }
    Ok(json)
}

pub(super) struct Write<'a> {
    pub registry: &'a Registry,
    pub call: &'a Call,
    pub change: &'a Change,
    pub options: &'a WriteOptions,
}

impl Write<'_> {
    async fn attempt(&self, current: Option<Arc<Entry>>) -> Result<Attempt<Written>, ApiError> {
        let (registry, call, resource) = (self.registry, self.call, self.call.resource());
        let old = current.as_ref().map(|entry| entry.object()).transpose()?;
        let (old, admission) = (old.as_ref(), registry.admission(call));
        match (old, self.change) {
            (Some(_), _) | (None, Change::Create(_)) => {}
            (None, Change::Apply(_)) if call.address.subresource.is_none() => admission.authorize_create(call).await?,
            (None, _) => return Err(ApiError::not_found(call.address.subject())),
        }

        let mut object = self.propose(old)?;
        if let Some(mutated) = self.admit(&object, old, async |attributes| admission.mutate(attributes).await).await? {
            object = self.adopt_mutation(mutated, &object, old)?;
        }
        match old {
            Some(old) => lifecycle::stamp_changed(&resource.schema, &mut object, old),
            None => {
                lifecycle::stamp_new(&mut object);
                *call.notes.created_name.lock() = Some(object.name().to_owned());
            }
        }
        self.validate(&object, old).await?;
        self.admit(&object, old, async |attributes| admission.validate(attributes).await).await?;

        let key = Entry::key_of(&call.address.namespace, object.name());
        let written = |object| Written { object, created: old.is_none() };
        match old {
            Some(old) if same_but_for_times(&object, old) => return Ok(Attempt::Unwritten(written(old.clone()))),
            Some(_) => {}
            None => {
                // A name that is taken must not cost quota.
                if let Some(taken) = self.existing(&key).await? {
                    return Ok(Attempt::Stale(Some(taken)));
                }
                self.admit(&object, old, async |attributes| admission.charge(attributes).await).await?;
            }
        }
        if self.options.dry_run {
            return encode(&object).map(|_| Attempt::Unwritten(written(object)));
        }
        let is_released = object.is_terminating() && object.finalizers().next().is_none();
        let expected = current.map(|entry| entry.revision);
        Ok(
            match registry.commit(&storage_key(resource, &key), expected, (!is_released).then_some(&mut object)).await?
            {
                Swap::Committed(_) => Attempt::Committed(written(object)),
                Swap::Stale(record) => Attempt::Stale(record),
            },
        )
    }

    async fn validate(&self, object: &Value, old: Option<&Value>) -> Result<(), ApiError> {
        let resource = self.call.resource();
        let mut report = resource.validate(object, old);
        report.absorb(self.check_provider_config(object, old).await?);
        if resource.is::<ProviderDefinition>() {
            report.absorb(self.registry.check_definition(object, old).await?);
        }
        self.call.warn(report.warnings);
        if report.faults.is_empty() {
            Ok(())
        } else {
            Err(ApiError::invalid(Subject::new(resource.kind, object.name()), &report.faults))
        }
    }

    async fn admit<T>(&self, object: &Value, old: Option<&Value>, stage: impl AsyncFnOnce(Attributes) -> T) -> T {
        let seen = |object| if self.call.is_scale() { Cow::Owned(scale::of(object)) } else { Cow::Borrowed(object) };
        let (object, old, options) = (seen(object), old.map(seen), || self.options.to_json());
        stage(Attributes {
            call: self.call,
            operation: if old.is_some() { Operation::Update } else { Operation::Create },
            name: object.name(),
            object: Some(&object),
            old: old.as_deref(),
            dry_run: self.options.dry_run,
            options: &options,
        })
        .await
    }

    /// What has the key of a new object, as far as can be known without writing.
    async fn existing(&self, key: &str) -> Result<Option<Record>, ApiError> {
        let (cache, resource) = (&self.registry.cache, self.call.resource());
        if !self.options.dry_run && cache.peek(resource, key).is_none() {
            return Ok(None);
        }
        cache.catch_up().await?;
        Ok(cache.peek(resource, key).map(|entry| entry.record()))
    }
}
