//! One object at one revision: the bytes that every reader is handed, and what selectors need.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::api::Resource;
use crate::meta::ApiError;
use crate::storage::{Record, Revision};

const RENDITIONS: usize = 3;

type Fields<'a> = BTreeMap<&'a str, &'a RawValue>;

pub(crate) struct Entry {
    pub resource: &'static Resource,
    /// `namespace/name`, or only the name.
    pub key: Arc<str>,
    pub revision: Revision,
    /// The stored JSON, with its `resourceVersion` as the last field of its metadata.
    pub json: Bytes,
    /// Why the stored value is no object of its kind. Such an entry matches no filter.
    pub damage: Option<Box<str>>,
    /// Where the metadata lies in `json`.
    metadata: Range<usize>,
    labels: Box<[(Box<str>, Box<str>)]>,
    /// The values of the resource's selectable fields.
    fields: Box<[Box<str>]>,
    renditions: Mutex<Vec<(u64, Arc<Rendition>)>>,
}

/// An entry as some readers see it, computed once for all of them.
pub(crate) struct Rendition {
    pub json: Bytes,
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Labels {
    labels: Option<BTreeMap<Box<str>, Box<str>>>,
}

pub(crate) fn storage_key(resource: &Resource, key: &str) -> String {
    [resource.plural, "/", key].concat()
}

/// The end of the metadata as `Entry::json` has it.
fn version_field(revision: Revision) -> String {
    format!(r#","resourceVersion":"{revision}"}}"#)
}

impl Entry {
    pub fn key_of(namespace: &str, name: &str) -> String {
        if namespace.is_empty() { name.to_owned() } else { [namespace, "/", name].concat() }
    }

    pub fn decode(resource: &'static Resource, key: &str, record: &Record) -> Self {
        let mut entry = Self {
            resource,
            key: key.into(),
            revision: record.revision,
            json: Bytes::new(),
            damage: None,
            metadata: 0..0,
            labels: Box::default(),
            fields: Box::default(),
            renditions: Mutex::default(),
        };
        if let Err(why) = entry.read(&record.value) {
            tracing::error!(
                resource = resource.plural,
                key,
                why,
                "a stored value cannot be decoded, and is left out of lists"
            );
            entry.damage = Some(why.into());
        }
        entry
    }

    fn read(&mut self, stored: &[u8]) -> Result<(), String> {
        // serde's own message could quote the value.
        let malformed = |error: serde_json::Error| format!("malformed JSON at column {}", error.column());
        let mut top: Fields = serde_json::from_slice(stored).map_err(malformed)?;
        let metadata =
            top.remove("metadata").map(RawValue::get).filter(|text| text.starts_with('{') && text.contains(':'));
        let metadata = metadata.ok_or("it has no metadata")?;
        let Labels { labels } = serde_json::from_str(metadata).map_err(|_| "its labels are not strings")?;
        self.labels = labels.into_iter().flatten().collect();
        self.fields =
            self.resource.selectable.iter().map(|path| text_at(&top, path).unwrap_or_default().into()).collect();

        let start = metadata.as_ptr() as usize - stored.as_ptr() as usize;
        let (end, version) = (start + metadata.len(), version_field(self.revision));
        self.json = [&stored[..end - 1], version.as_bytes(), &stored[end..]].concat().into();
        self.metadata = start..end - 1 + version.len();
        Ok(())
    }

    /// The same object with another `resourceVersion`, as a watch shows it when it goes.
    pub fn at_revision(&self, revision: Revision) -> Self {
        Self::decode(self.resource, &self.key, &Record { revision, ..self.record() })
    }

    /// What the store holds. It is empty for a damaged entry.
    pub fn record(&self) -> Record {
        let cut = self.metadata.end.checked_sub(version_field(self.revision).len());
        let stored = cut.map(|cut| [&self.json[..cut], b"}", &self.json[self.metadata.end..]].concat());
        Record { value: stored.unwrap_or_default().into(), revision: self.revision }
    }

    pub fn namespace(&self) -> &str {
        self.key.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.key.split_once('/').map_or(&self.key, |(_, name)| name)
    }

    pub fn metadata(&self) -> &[u8] {
        &self.json[self.metadata.clone()]
    }

    pub fn intact(&self) -> Result<(), ApiError> {
        self.damage.as_ref().map_or(Ok(()), |why| Err(self.unreadable(why)))
    }

    pub fn object(&self) -> Result<Value, ApiError> {
        self.intact()?;
        serde_json::from_slice(&self.json).map_err(|error| self.unreadable(&error.to_string()))
    }

    fn unreadable(&self, why: &str) -> ApiError {
        let subject = self.resource.subject(self.name());
        ApiError::internal(format_args!(
            "the stored value of {subject} cannot be decoded: {why}; it can only be deleted"
        ))
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter().map(|(key, value)| (&**key, &**value))
    }

    pub(super) fn label(&self, key: &str) -> Option<&str> {
        self.labels.binary_search_by(|(own, _)| (**own).cmp(key)).ok().map(|index| &*self.labels[index].1)
    }

    /// Every selectable field but the namespace, with its value.
    pub(super) fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        let own = self.resource.selectable.iter().copied().zip(self.fields.iter().map(|value| &**value));
        [("metadata.name", self.name())].into_iter().chain(own)
    }

    /// The rendition known as `key`, made by `render` if nobody has asked for it lately.
    pub fn rendition(&self, key: u64, render: impl FnOnce() -> Rendition) -> Arc<Rendition> {
        let mut known = self.renditions.lock();
        if let Some((_, found)) = known.iter().find(|(own, _)| *own == key) {
            return found.clone();
        }
        let rendition = Arc::new(render());
        known.truncate(RENDITIONS - 1);
        known.insert(0, (key, rendition.clone()));
        rendition
    }
}

fn text_at<'a>(fields: &Fields<'a>, path: &str) -> Option<Cow<'a, str>> {
    match path.split_once('.') {
        Some((first, rest)) => text_at(&serde_json::from_str(fields.get(first)?.get()).ok()?, rest),
        None => serde_json::from_str(fields.get(path)?.get()).ok(),
    }
}
