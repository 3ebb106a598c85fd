//! Deletion: at once, or by marking an object that finalizers still hold.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::write::Attempt;
use super::{Address, Attributes, Call, DeleteOptions, ListOptions, Listing, Operation, Registry, lifecycle};
use crate::cache::{Entry, storage_key};
use crate::meta::{API_VERSION, ApiError, Object, time};
use crate::storage::Swap;

pub(super) const ORPHAN: &str = "orphan";
pub(super) const FOREGROUND: &str = "foregroundDeletion";
const DELETES_AT_ONCE: usize = 16;

pub(crate) enum Deleted {
    Gone {
        uid: String,
    },
    /// Finalizers hold it. This is the object as the caller sees it.
    Marked(Value),
}

impl Registry {
    pub async fn delete(&self, call: &Call, options: &DeleteOptions) -> Result<Deleted, ApiError> {
        let mut deleted = self.until_settled(call, |current| self.attempt_delete(call, options, current)).await?;
        if let Deleted::Marked(object) = &mut deleted {
            call.warn(self.show(&call.view, call.resource(), object).1);
        }
        if call.resource().is::<crate::api::ProviderDefinition>() {
            // So that the caller's next request is free of the definition, at least on this replica.
            let _ = self.cache.catch_up().await;
        }
        Ok(deleted)
    }

    /// Returns the objects as they were when they were selected.
    pub async fn delete_collection(
        &self,
        call: &Call,
        selection: &ListOptions,
        options: &DeleteOptions,
    ) -> Result<Listing, ApiError> {
        let listing = self.list(call, selection).await?;
        let addresses: Vec<_> = listing.items.iter().map(|item| Address::of(&item.entry)).collect();
        let deletions = futures::stream::iter(addresses).map(|address| async {
            match self.delete(&Call { address, ..call.clone() }, options).await {
                Err(error) if error.code != 404 => Err(error),
                _ => Ok(()),
            }
        });
        deletions.buffer_unordered(DELETES_AT_ONCE).try_collect::<()>().await.map(|()| listing)
    }

    async fn attempt_delete(
        &self,
        call: &Call,
        options: &DeleteOptions,
        current: Option<Arc<Entry>>,
    ) -> Result<Attempt<Deleted>, ApiError> {
        let address = &call.address;
        let entry = current.ok_or_else(|| ApiError::not_found(address.subject()))?;
        // What cannot be decoded can still be deleted.
        let old = entry.object().unwrap_or_else(|_| {
            let metadata = json!({"name": address.name, "namespace": address.namespace, "resourceVersion": entry.revision.to_string()});
            json!({"apiVersion": API_VERSION, "kind": address.resource.kind, "metadata": metadata})
        });
        let wanted = options.preconditions.clone().unwrap_or_default();
        for (what, wanted, field) in
            [("UID", wanted.uid, "uid"), ("ResourceVersion", wanted.resource_version, "resourceVersion")]
        {
            wanted.map_or(Ok(()), |wanted| lifecycle::check_precondition(address, what, &wanted, old.meta(field)))?;
        }
        let attributes = Attributes {
            call,
            operation: Operation::Delete,
            name: &address.name,
            object: None,
            old: Some(&old),
            dry_run: options.is_dry_run(),
            options: &|| json!(options),
        };
        self.admission(call).mutate(attributes).await?;
        self.admission(call).validate(attributes).await?;

        let mut marked = mark(&old, options);
        let outcome = |marked: Option<Value>| {
            marked.map_or_else(|| Deleted::Gone { uid: old.meta("uid").into() }, Deleted::Marked)
        };
        if options.is_dry_run() || marked.as_ref() == Some(&old) {
            return Ok(Attempt::Unwritten(outcome(marked)));
        }
        Ok(
            match self.commit(&storage_key(address.resource, &entry.key), Some(entry.revision), marked.as_mut()).await?
            {
                Swap::Committed(_) => Attempt::Committed(outcome(marked)),
                Swap::Stale(record) => Attempt::Stale(record),
            },
        )
    }
}

/// The object marked for deletion, or `None` if nothing holds it. A policy replaces the
/// collector's finalizers, and without one they stay.
fn mark(old: &Value, options: &DeleteOptions) -> Option<Value> {
    let mut finalizers: Vec<_> = old.finalizers().collect();
    let chosen = match (options.propagation_policy.as_deref(), options.orphan_dependents) {
        (Some("Orphan"), _) | (_, Some(true)) => Some(Some(ORPHAN)),
        (Some("Foreground"), _) => Some(Some(FOREGROUND)),
        (None, None) => None,
        _ => Some(None),
    };
    if let Some(wanted) = chosen {
        finalizers.retain(|name| ![ORPHAN, FOREGROUND].contains(name) || Some(*name) == wanted);
        finalizers.extend(wanted.filter(|wanted| !finalizers.contains(wanted)));
    }
    let mut marked = (!finalizers.is_empty()).then(|| old.clone())?;
    marked.set_meta("finalizers", finalizers);
    if !old.is_terminating() {
        marked.set_meta("deletionTimestamp", time::now());
        marked.set_meta("deletionGracePeriodSeconds", 0);
        lifecycle::raise_generation(&mut marked);
    }
    Some(marked)
}
