//! The first half of a write: the object that a request asks for, before admission and validation.

use serde_json::{Value, json};

use super::change::{Decoder, tidy_metadata};
use super::options::FieldValidation;
use super::write::Write;
use super::{Change, WriteOptions, lifecycle, provider_config};
use crate::api::{Machine, Subresource, scale};
use crate::meta::{API_VERSION, ApiError, Object, lookup, time};
use crate::patch::ownership::{Scope, Writer};
use crate::schema::Nulls;

impl Write<'_> {
    /// The object that the request asks for: patched, defaulted, and with its fields' owners.
    pub(super) fn propose(&self, old: Option<&Value>) -> Result<Value, ApiError> {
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
        // An exported manifest may be applied where its object does not exist.
        if old.is_some() || !matches!(self.change, Change::Apply(_)) {
            lifecycle::check_version(&call.address, &object, old)?;
        }
        self.warn_of_discarded_status(&object, old);
        self.complete(&mut object, old);
        if !matches!(self.change, Change::Apply(_)) {
            self.settle_provider_values(&mut object, old)?;
            writer.record_update(old, &mut object);
        }
        Ok(object)
    }

    fn apply(&self, writer: &Writer, config: &Value, old: Option<&Value>) -> Result<Value, ApiError> {
        let mut config = match self.call.address.subresource {
            None => config.clone(),
            Some(Subresource::Status) => self.claim_only(config, &["status"]),
            Some(Subresource::Scale) => self.claim_only(config, &["spec", "replicas"]),
        };
        // Before conflicts are judged, or a default would be a change.
        self.settle_provider_values(&mut config, old)?;
        let mut object = writer.apply(old, &config, self.options.force)?;
        self.call.resource().schema.decode(&mut object, Nulls::Drop);
        tidy_metadata(&mut object);
        Ok(object)
    }

    /// A configuration of this kind with the one part that a subresource writes.
    fn claim_only(&self, config: &Value, path: &[&str]) -> Value {
        let part =
            lookup(config, path).map(|part| path.iter().rfold(part.clone(), |inner, field| json!({*field: inner})));
        let mut claim = part.unwrap_or_else(|| json!({}));
        (claim["apiVersion"], claim["kind"]) = (API_VERSION.into(), self.call.resource().kind.into());
        ["name", "namespace", "uid", "resourceVersion"].iter().for_each(|field| claim.copy_meta(field, config));
        claim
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
    pub(super) fn adopt_mutation(
        &self,
        mutated: Value,
        proposed: &Value,
        old: Option<&Value>,
    ) -> Result<Value, ApiError> {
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

    pub(super) fn scope(&self, old: Option<&Value>) -> Scope {
        let writes_status = self.registry.settings.machine_status_on_update && self.call.resource().is::<Machine>();
        match self.call.address.subresource {
            Some(Subresource::Status) => Scope::Status,
            Some(Subresource::Scale) => Scope::Replicas,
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
