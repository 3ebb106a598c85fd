//! Who owns which field: server-side apply, and the record that every other write leaves.

use serde_json::{Value, json};

use super::fieldset::FieldSet;
use super::managers::{Holding, Manager, Managers, Operation};
use super::structured::{self, Changes};
use crate::meta::validation::ANNOTATION_BYTES;
use crate::meta::{API_VERSION, ApiError, Object, Path, object_mut};
use crate::schema::Schema;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MOST_CONFLICTS_NAMED: usize = 500;
/// The metadata that nobody owns.
const SYSTEM_METADATA: [&str; 8] = [
    "f:name",
    "f:namespace",
    "f:uid",
    "f:creationTimestamp",
    "f:generation",
    "f:resourceVersion",
    "f:selfLink",
    "f:managedFields",
];

/// The part of an object that a request can write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scope {
    Everything,
    AllButStatus,
    Status,
    Replicas,
}

pub(crate) struct Writer<'a> {
    pub schema: &'a Schema,
    pub manager: &'a str,
    pub subresource: &'a str,
    pub scope: Scope,
    pub time: &'a str,
}

impl Writer<'_> {
    /// Gives this writer the fields in which `object` differs from `live`.
    pub fn record_update(&self, live: Option<&Value>, object: &mut Value) {
        let sent = object.take_meta("managedFields").filter(|_| self.subresource.is_empty()).unwrap_or_default();
        // A client that knows nothing of managedFields must not clear them. One empty entry does.
        let mut managers = match Managers::decode(&sent).filter(|sent| !sent.0.is_empty()) {
            Some(sent) => sent,
            None if sent == json!([{}]) => Managers::default(),
            None => live.map(Managers::of).unwrap_or_default(),
        };
        if live.is_none() || self.is_tracked(&managers) {
            self.take_changes(&mut managers, self.manager, live, object);
        }
        managers.store_in(object);
    }

    /// Merges `config` into `live`, and removes what this writer no longer claims.
    pub fn apply(&self, live: Option<&Value>, config: &Value, force: bool) -> Result<Value, ApiError> {
        let mut claimed = structured::claimed(self.schema, config, &Path::TOP).map_err(ApiError::bad_request)?;
        self.confine(&mut claimed);
        let mut managers = live.map(Managers::of).unwrap_or_default();
        if let Some(live) = live.filter(|_| managers.0.is_empty()) {
            self.take_changes(&mut managers, "before-first-apply", None, live);
        }
        let me = self.identity(Operation::Apply, self.manager);
        let last = managers.0.remove(&me).unwrap_or_default();

        let mut object = live.cloned().unwrap_or_default();
        structured::merge(self.schema, &mut object, config);
        if !last.fields.is_empty() {
            let mut owned = claimed.clone();
            managers.0.values().for_each(|holding| owned.add(&holding.fields));
            // Whatever becomes of the labels and annotations, the metadata stays.
            owned.add(&FieldSet::LEAF.below("f:name").below("f:metadata"));
            structured::prune(self.schema, &mut object, &last.fields, &owned);
        }

        let changes = self.changes(live, &object);
        if !force {
            self.check_conflicts(&managers, &changes, live)?;
        }
        release(&mut managers, &changes);
        let time = if live == Some(&object) { last.time } else { Some(self.time.to_owned()) };
        managers.0.insert(me, Holding { fields: claimed, time });
        managers.store_in(&mut object);
        if self.is_kubectl() {
            refresh_last_applied(&mut object, config);
        }
        Ok(object)
    }

    fn identity(&self, operation: Operation, name: &str) -> Manager {
        Manager { operation, name: name.to_owned(), subresource: self.subresource.to_owned() }
    }

    fn is_kubectl(&self) -> bool {
        self.manager == "kubectl" && self.subresource.is_empty()
    }

    fn take_changes(&self, managers: &mut Managers, name: &str, live: Option<&Value>, object: &Value) {
        let changes = self.changes(live, object);
        release(managers, &changes);
        if !changes.written.is_empty() {
            let holding = managers.0.entry(self.identity(Operation::Update, name)).or_default();
            holding.fields.add(&changes.written);
            holding.time = Some(self.time.to_owned());
        }
        managers.cap_updaters();
    }

    fn changes(&self, before: Option<&Value>, after: &Value) -> Changes {
        let mut changes = structured::compare(self.schema, before, Some(after));
        self.confine(&mut changes.written);
        self.confine(&mut changes.removed);
        changes
    }

    /// Reduces `set` to what this writer can own.
    fn confine(&self, set: &mut FieldSet) {
        let mut metadata = set.detach("f:metadata");
        SYSTEM_METADATA.iter().for_each(|step| drop(metadata.detach(step)));
        ["f:apiVersion", "f:kind"].iter().for_each(|step| drop(set.detach(step)));
        (set.member, metadata.member) = (false, false);
        set.attach(|| "f:metadata".into(), metadata);
        match self.scope {
            Scope::Everything => {}
            Scope::AllButStatus => drop(set.detach("f:status")),
            Scope::Status => drop(set.detach("f:spec")),
            Scope::Replicas => *set = set.intersection(&replicas()),
        }
    }

    /// As in Kubernetes, what has no managers is tracked again only from its next apply. A Scale
    /// has those of `spec.replicas`.
    fn is_tracked(&self, managers: &Managers) -> bool {
        let owns_replicas = |holding: &Holding| !holding.fields.intersection(&replicas()).is_empty();
        managers.0.values().any(|holding| self.scope != Scope::Replicas || owns_replicas(holding))
    }

    fn check_conflicts(&self, others: &Managers, changes: &Changes, live: Option<&Value>) -> Result<(), ApiError> {
        let mut contested = changes.written.clone();
        if let Some(forgiven) = live.filter(|_| self.is_kubectl()).and_then(|live| self.applied_client_side(live)) {
            contested.subtract(&forgiven);
        }
        let conflicts =
            others.0.iter().map(|(manager, holding)| (manager, holding.fields.intersection(&contested).paths()));
        let conflicts: Vec<_> = conflicts.filter(|(_, paths)| !paths.is_empty()).collect();
        if conflicts.is_empty() { Ok(()) } else { Err(conflict_error(&conflicts)) }
    }

    /// The fields that still are as client-side apply left them. Those are kubectl's, whoever is on record.
    fn applied_client_side(&self, live: &Value) -> Option<FieldSet> {
        let last: Value = serde_json::from_str(live.annotation(LAST_APPLIED)?).ok()?;
        let mut fields = structured::claimed(self.schema, &last, &Path::TOP).ok()?;
        let since = structured::compare(self.schema, Some(&last), Some(live));
        fields.subtract(&since.written);
        fields.subtract(&since.removed);
        Some(fields)
    }
}

fn replicas() -> FieldSet {
    FieldSet::LEAF.below("f:replicas").below("f:spec")
}

/// Nobody keeps a field that another writer has changed or removed.
fn release(managers: &mut Managers, changes: &Changes) {
    for holding in managers.0.values_mut() {
        holding.fields.subtract(&changes.written);
        holding.fields.subtract(&changes.removed);
    }
}

fn conflict_error(conflicts: &[(&Manager, Vec<String>)]) -> ApiError {
    let describe = |manager: &Manager| {
        let through = if manager.subresource.is_empty() {
            String::new()
        } else {
            format!(" with subresource {:?}", manager.subresource)
        };
        let using =
            if manager.operation == Operation::Update { format!(" using {API_VERSION}") } else { String::new() };
        format!("{:?}{through}{using}", manager.name)
    };
    let message = match conflicts {
        [(manager, paths)] if paths.len() == 1 => {
            format!("1 conflict: conflict with {}: {}", describe(manager), paths[0])
        }
        _ => {
            let listed = conflicts
                .iter()
                .map(|(manager, paths)| format!("conflicts with {}:\n- {}", describe(manager), paths.join("\n- ")));
            let count: usize = conflicts.iter().map(|(_, paths)| paths.len()).sum();
            format!("{count} conflicts: {}", listed.collect::<Vec<_>>().join("\n"))
        }
    };
    let causes = conflicts.iter().flat_map(|(manager, paths)| paths.iter().map(move |path| (*manager, path)));
    causes.take(MOST_CONFLICTS_NAMED).fold(
        ApiError::new(409, "Conflict", format!("Apply failed with {message}")),
        |error, (manager, path)| {
            error.because("FieldManagerConflict", &format!("conflict with {}", describe(manager)), path)
        },
    )
}

/// Keeps the annotation of client-side apply current, so that a user can go back to it.
fn refresh_last_applied(object: &mut Value, config: &Value) {
    if object.annotation(LAST_APPLIED).is_none_or(str::is_empty) {
        return;
    }
    let mut config = config.clone();
    if let Some(Value::Object(annotations)) = config.pointer_mut("/metadata/annotations") {
        annotations.remove(LAST_APPLIED);
    }
    let annotations = object_mut(object, &["metadata", "annotations"]);
    annotations.insert(LAST_APPLIED.into(), format!("{config}\n").into());
    if annotations.iter().map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum::<usize>()
        > ANNOTATION_BYTES
    {
        annotations.remove(LAST_APPLIED);
    }
}

/// Whether two objects differ at most in when their managers last wrote.
pub(crate) fn same_but_for_times(a: &Value, b: &Value) -> bool {
    fn same_except(a: &Value, b: &Value, exception: &str) -> bool {
        let [a, b] = [a, b].map(|value| value.as_object().into_iter().flatten().filter(|(name, _)| *name != exception));
        a.eq(b)
    }
    let [a_entries, b_entries] =
        [a, b].map(|object| object["metadata"]["managedFields"].as_array().map_or(&[][..], Vec::as_slice));
    same_except(a, b, "metadata")
        && same_except(&a["metadata"], &b["metadata"], "managedFields")
        && a_entries.len() == b_entries.len()
        && (a_entries == b_entries
            || a_entries.iter().all(|ours| b_entries.iter().any(|theirs| same_except(ours, theirs, "time"))))
}
