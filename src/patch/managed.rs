//! An object with its `managedFields` held apart.
//!
//! They are half of an object, and most writes change only a time in them. So they go from stored
//! text to stored text, and become a value only for those who ask for the whole.

use std::ops::Range;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use super::managers::Managers;
use crate::meta::Object;

pub(super) const FIELD: &str = "managedFields";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Managed {
    pub value: Value,
    pub(super) managers: Managers,
}

/// An object as compact JSON.
pub(crate) struct Encoded {
    pub json: Vec<u8>,
    /// Just past the brace that closes the metadata.
    pub metadata_end: usize,
}

impl Managed {
    /// Takes nothing apart: for a Scale, or for a value that is only passed on.
    pub fn untracked(value: Value) -> Self {
        Self { value, managers: Managers::default() }
    }

    /// `entries` is where `json` has the value of its `managedFields`. As in Kubernetes, malformed ones count as none.
    pub fn parse(json: &[u8], entries: Option<Range<usize>>) -> serde_json::Result<Self> {
        let Some(entries) = entries else { return serde_json::from_slice(json).map(Self::untracked) };
        let rest = [&json[..entries.start], b"0", &json[entries.end..]].concat();
        let mut value: Value = serde_json::from_str(str::from_utf8(&rest).map_err(serde::de::Error::custom)?)?;
        value.take_meta(FIELD);
        Ok(Self { value, managers: Managers::parse(&json[entries]).unwrap_or_default() })
    }

    /// The same managers beside another value.
    pub fn with_value(&self, value: Value) -> Self {
        Self { value, managers: self.managers.clone() }
    }

    /// What a webhook has made of the whole. Malformed `managedFields` are not taken, and the flag tells of them.
    pub fn replaced_by(&self, mut whole: Value) -> (Self, bool) {
        match Managers::decode(&whole.take_meta(FIELD).unwrap_or_default()) {
            Some(managers) => (Self { value: whole, managers }, false),
            None => (self.with_value(whole), true),
        }
    }

    pub fn whole(&self) -> Value {
        let mut whole = self.value.clone();
        if !self.managers.is_empty() {
            whole.set_meta(FIELD, json!(self.managers));
        }
        whole
    }

    pub fn encode(&self) -> serde_json::Result<Encoded> {
        let (mut json, mut metadata_end) = (Vec::with_capacity(4096), 0);
        json.push(b'{');
        for (index, (name, part)) in self.value.as_object().into_iter().flatten().enumerate() {
            json.extend((index > 0).then_some(b','));
            serde_json::to_writer(&mut json, name)?;
            json.push(b':');
            if name == "metadata" {
                serde_json::to_writer(&mut json, &Metadata(part, &self.managers))?;
                metadata_end = json.len();
            } else {
                serde_json::to_writer(&mut json, part)?;
            }
        }
        json.push(b'}');
        Ok(Encoded { json, metadata_end })
    }

    /// Whether the two differ at most in when their managers last wrote.
    pub fn is_same_but_for_times(&self, other: &Self) -> bool {
        self.managers.fields().eq(other.managers.fields()) && self.value == other.value
    }
}

struct Metadata<'a>(&'a Value, &'a Managers);

impl Serialize for Metadata<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (Self(fields, managers), mut map) = (self, out.serialize_map(None)?);
        let mut fields = fields.as_object().into_iter().flatten().peekable();
        while let Some((name, value)) = fields.next_if(|(name, _)| name.as_str() < FIELD) {
            map.serialize_entry(name, value)?;
        }
        if !managers.is_empty() {
            map.serialize_entry(FIELD, managers)?;
        }
        fields.try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        map.end()
    }
}
