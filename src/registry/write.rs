//! The write path: create, update, patch and apply, on an object or its subresources.
//!
//! A write starts from the cached object, and normally costs one compare-and-swap. The cache may lag,
//! so an outcome that commits nothing stands only once a consistent read confirms its starting point.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value, json};

use super::change::Decoder;
use super::options::FieldValidation;
use super::{Attributes, Call, Change, Operation, Registry, WriteOptions, lifecycle, provider_config};
use crate::api::{Machine, ProviderDefinition, Subresource, scale};
use crate::cache::{Entry, storage_key};
use crate::meta::body::MAX_DEPTH;
use crate::meta::{API_VERSION, ApiError, Object, Report, Subject, depth, time};
use crate::patch::ownership::{Scope, Writer, same_but_for_times};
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

    /// The object that the request asks for: patched, defaulted, and with its fields' owners.
    fn propose(&self, old: Option<&Value>) -> Result<Value, ApiError> {
        let (call, time) = (self.call, time::now());
        let writer = Writer {
            schema: &call.resource().schema,
            manager: &self.options.manager,
            subresource: call.address.subresource_name(),
            scope: self.scope(old),
            time: &time,
        };
        let stored = old.unwrap_or(&Value::Null);
        let mut object = match self.change {
            Change::Create(object) | Change::Replace(object) => self.parent_of(object.clone(), stored),
            Change::Patch(edit) => {
                let patched = if call.is_scale() {
                    edit.apply(call, scale::of(stored))?
                } else {
                    provider_config::patch(call, edit, stored)?
                };
                self.parent_of(
                    Decoder { call, options: self.options, is_patch: true }.object(patched, Vec::new())?,
                    stored,
                )
            }
            Change::Apply(config) => self.apply(&writer, config, old)?,
        };
        lifecycle::bind(&call.address, &mut object)?;
        let checks_uid =
            call.is_scale() || matches!((self.change, old), (Change::Replace(_), _) | (Change::Apply(_), None));
        if checks_uid && !object.meta("uid").is_empty() {
            lifecycle::check_precondition(&call.address, "UID", object.meta("uid"), stored.meta("uid"))?;
        }
        lifecycle::check_version(&call.address, &object, old)?;
        self.warn_of_discarded_status(&object, old);
        self.complete(&mut object, old);
        if !matches!(self.change, Change::Apply(_)) {
            self.settle_provider_values(&mut object, old)?;
            writer.record_update(old, &mut object);
        }
        Ok(object)
    }

    fn apply(&self, writer: &Writer, config: &Value, old: Option<&Value>) -> Result<Value, ApiError> {
        let mut config = config.clone();
        if self.call.is_scale() {
            let mut claim = json!({"apiVersion": API_VERSION, "kind": self.call.resource().kind});
            ["name", "namespace", "uid", "resourceVersion"].iter().for_each(|field| claim.copy_meta(field, &config));
            if let Some(replicas) = config["spec"].get("replicas") {
                claim["spec"] = json!({"replicas": replicas});
            }
            config = claim;
        }
        // Before conflicts are judged, or a default would be a change.
        self.settle_provider_values(&mut config, old)?;
        let mut object = writer.apply(old, &config, self.options.force)?;
        self.call.resource().schema.decode(&mut object, crate::schema::Nulls::Drop);
        super::change::tidy_metadata(&mut object);
        Ok(object)
    }

    /// On `/scale`, the pool that a Scale stands for. Otherwise the object itself.
    fn parent_of(&self, object: Value, pool: &Value) -> Value {
        if self.call.is_scale() { scale::onto(pool, &object) } else { object }
    }

    fn complete(&self, object: &mut Value, old: Option<&Value>) {
        lifecycle::confine(self.scope(old), object, old);
        if self.call.address.subresource != Some(Subresource::Status) {
            self.call.resource().fill_defaults(object, old);
        }
    }

    /// What a webhook returns is decoded and defaulted like what a client sends.
    fn adopt_mutation(&self, mutated: Value, proposed: &Value, old: Option<&Value>) -> Result<Value, ApiError> {
        let options = WriteOptions { field_validation: FieldValidation::Warn, ..WriteOptions::default() };
        let decoded = Decoder { call: self.call, options: &options, is_patch: false }.object(mutated, Vec::new());
        let decoded = decoded.map_err(|error| {
            ApiError::internal(format_args!("an admission webhook made the object unreadable: {error}"))
        })?;
        let mut object = self.parent_of(decoded, proposed);
        lifecycle::bind(&self.call.address, &mut object)?;
        self.complete(&mut object, old);
        self.default_provider_values(&mut object, proposed, old);
        Ok(object)
    }

    async fn validate(&self, object: &Value, old: Option<&Value>) -> Result<(), ApiError> {
        let resource = self.call.resource();
        let mut report: Report = resource.validate(object, old);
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

    pub(super) fn scope(&self, old: Option<&Value>) -> Scope {
        let writes_status = self.registry.settings.machine_status_on_update && self.call.resource().is::<Machine>();
        match self.call.address.subresource {
            Some(Subresource::Status) => Scope::Status,
            None if writes_status && old.is_some() && !matches!(self.change, Change::Apply(_)) => Scope::Everything,
            _ => Scope::AllButStatus,
        }
    }

    /// Kubermatic's machine-controller writes a Machine's status by a plain update, and would lose it unawares.
    fn warn_of_discarded_status(&self, object: &Value, old: Option<&Value>) {
        let Some(old) = old.filter(|_| self.call.resource().is::<Machine>() && self.scope(old) == Scope::AllButStatus)
        else {
            return;
        };
        let (status, seen) = (&object["status"], || {
            let mut seen = json!({"status": old["status"]});
            self.call.view.show(self.call.resource(), &mut seen);
            seen["status"].take()
        });
        if status.as_object().is_some_and(|fields| !fields.is_empty()) && *status != old["status"] && *status != seen()
        {
            static LOGGED: std::sync::Once = std::sync::Once::new();
            let advice = "write it through the status subresource, or start the server with --machine-status-on-update";
            LOGGED.call_once(|| {
                tracing::warn!(user = self.call.user.username, "a change to a Machine's status was discarded; {advice}")
            });
            self.call.warn([format!("status: the change was discarded; {advice}")]);
        }
    }
}
