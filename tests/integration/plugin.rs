//! `kubectl capi`, run by kubectl.

mod fleet;
mod manifests;
mod moving;
