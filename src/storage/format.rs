//! The marker that says how the values in a store are laid out.
//!
//! Version 1: an object is plain JSON under `<plural>/<namespace>/<name>`, or `<plural>/<name>` if it
//! has no namespace. Its `resourceVersion` is not stored: it is the key's revision.

use serde::Deserialize;

use super::{Error, Store, Swap};

const KEY: &str = "format";
const VERSION: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub(crate) enum FormatError {
    #[error(transparent)]
    Storage(#[from] Error),
    #[error(
        "the store is in format version {0}, and this release reads only up to version {VERSION}; \
         run the release that wrote it, or a later one"
    )]
    Newer(u64),
    #[error("the store's key {KEY:?} is not a format marker; does another program use the same prefix?")]
    Foreign,
}

#[derive(Deserialize)]
struct Marker {
    version: u64,
}

/// Marks a new store, and refuses one that this release cannot read.
pub(crate) async fn check(store: &dyn Store) -> Result<(), FormatError> {
    // Read first: an etcd that is out of space refuses even a write that would change nothing.
    let mut found =
        store.range(KEY, &format!("{KEY}\0"), store.revision().await?, 1).await?.pop().map(|(_, record)| record);
    if found.is_none() {
        match store.swap(KEY, None, Some(format!(r#"{{"version":{VERSION}}}"#).into())).await? {
            Swap::Committed(_) => return Ok(()),
            Swap::Stale(record) => found = record,
        }
    }
    match found.and_then(|record| serde_json::from_slice(&record.value).ok()) {
        Some(Marker { version: ..=VERSION }) => Ok(()),
        Some(Marker { version }) => Err(FormatError::Newer(version)),
        None => Err(FormatError::Foreign),
    }
}
