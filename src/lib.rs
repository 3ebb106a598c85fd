//! An aggregated Kubernetes API server for `cluster.k8s.io/v1alpha1`.
//!
//! [`api`] has the kinds as Rust types, for clients and controllers. [`controller`] has the traits
//! that a provider implements. It, [`server`] and [`cli`] each have the `main` of one program.
//! `docs/architecture.md` describes the rest.

pub mod api;
mod cache;
pub mod cli;
mod client;
pub mod controller;
mod fleet;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod kubeconfig_secret;
mod meta;
mod metrics;
mod patch;
mod program;
mod provider;
mod registry;
mod schema;
pub mod server;
mod storage;

#[cfg(test)]
#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../tests/process/mod.rs"]
mod process;
