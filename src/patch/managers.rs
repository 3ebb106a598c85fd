//! The entries of `metadata.managedFields`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::fieldset::FieldSet;
use crate::meta::{API_VERSION, Object};

const MOST_UPDATE_MANAGERS: usize = 10;
const OLDEST_UPDATES: &str = "ancient-changes";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Operation {
    Apply,
    Update,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Manager {
    pub operation: Operation,
    pub name: String,
    pub subresource: String,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Holding {
    pub fields: FieldSet,
    /// RFC 3339 in UTC, which sorts as text.
    pub time: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Managers(pub BTreeMap<Manager, Holding>);

impl Managers {
    /// `None` if any entry is malformed.
    pub fn decode(entries: &Value) -> Option<Self> {
        let entries = entries.as_array().map_or(&[][..], Vec::as_slice);
        let mut managers = Self::default();
        for entry in entries {
            let text = |field: &str| entry[field].as_str().unwrap_or_default();
            let operation = match text("operation") {
                "Apply" => Operation::Apply,
                "Update" => Operation::Update,
                _ => return None,
            };
            if text("fieldsType") != "FieldsV1" || text("apiVersion").is_empty() {
                return None;
            }
            let manager = Manager { operation, name: text("manager").into(), subresource: text("subresource").into() };
            let fields = entry.get("fieldsV1").map_or(Some(FieldSet::default()), FieldSet::from_fields_v1)?;
            managers.0.insert(manager, Holding { fields, time: entry["time"].as_str().map(str::to_owned) });
        }
        Some(managers)
    }

    pub fn of(object: &Value) -> Self {
        Self::decode(&object["metadata"]["managedFields"]).unwrap_or_default()
    }

    /// Writes the managers that own anything: appliers first, then from the oldest to the newest.
    pub fn store_in(self, object: &mut Value) {
        let mut entries: Vec<_> = self.0.into_iter().filter(|(_, holding)| !holding.fields.is_empty()).collect();
        entries.sort_by(|(a, a_holds), (b, b_holds)| (a.operation, &a_holds.time).cmp(&(b.operation, &b_holds.time)));
        match entries.is_empty() {
            true => drop(object.take_meta("managedFields")),
            false => object.set_meta("managedFields", entries.into_iter().map(encode).collect::<Value>()),
        }
    }

    /// Folds the oldest updaters into one, so that writers with ever new names cannot grow an object without end.
    pub fn cap_updaters(&mut self) {
        self.0.retain(|_, holding| !holding.fields.is_empty());
        let is_updater = |manager: &&Manager| manager.operation == Operation::Update;
        if self.0.keys().filter(is_updater).count() <= MOST_UPDATE_MANAGERS {
            return;
        }
        let bucket = Manager { operation: Operation::Update, name: OLDEST_UPDATES.into(), subresource: String::new() };
        let mut folded = self.0.remove(&bucket).unwrap_or_default();
        let mut updaters: Vec<_> = self.0.keys().filter(is_updater).cloned().collect();
        updaters.sort_by_key(|manager| self.0[manager].time.clone());
        updaters.truncate(updaters.len() + 1 - MOST_UPDATE_MANAGERS);
        for holding in updaters.iter().filter_map(|manager| self.0.remove(manager)) {
            folded.fields.add(&holding.fields);
            folded.time = folded.time.max(holding.time);
        }
        self.0.insert(bucket, folded);
    }
}

fn encode((manager, holding): (Manager, Holding)) -> Value {
    let operation = if manager.operation == Operation::Apply { "Apply" } else { "Update" };
    let texts = [
        ("apiVersion", API_VERSION.to_owned()),
        ("fieldsType", "FieldsV1".to_owned()),
        ("manager", manager.name),
        ("operation", operation.to_owned()),
        ("subresource", manager.subresource),
        ("time", holding.time.unwrap_or_default()),
    ];
    let texts = texts.into_iter().filter(|(_, text)| !text.is_empty());
    let mut entry: Map<_, _> = texts.map(|(field, text)| (field.to_owned(), text.into())).collect();
    entry.insert("fieldsV1".into(), holding.fields.into_fields_v1());
    entry.into()
}
