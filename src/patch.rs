//! Changing an object by description: JSON patch, merge patch, strategic merge and server-side apply.
//!
//! Apply has three layers. `fieldset` is sets of field paths; `structured` derives, compares, merges
//! and prunes values by their schema; `ownership` keeps the sets of each manager in `managedFields`.

mod fieldset;
mod json;
mod managers;
pub(crate) mod ownership;
mod strategic;
mod structured;

use serde_json::Value;

use crate::meta::ApiError;
use crate::schema::Schema;
pub(crate) use json::JsonPatch;

/// A patch other than an apply.
#[derive(Clone, Debug)]
pub(crate) enum Patch {
    Json(JsonPatch),
    Merge(Value),
    Strategic(Value),
}

impl Patch {
    pub fn apply(&self, mut object: Value, schema: &Schema) -> Result<Value, ApiError> {
        match self {
            Self::Json(patch) => patch.apply(&mut object)?,
            Self::Merge(patch) => json_patch::merge(&mut object, patch),
            Self::Strategic(patch) => strategic::apply(&mut object, patch, schema).map_err(ApiError::bad_request)?,
        }
        Ok(object)
    }
}

#[cfg(test)]
mod tests;
