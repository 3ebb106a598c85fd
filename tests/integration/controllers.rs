//! `cluster-controller` as its own process, with the shipped rights, against a real host.

mod faults;
mod machines;
mod nodes;
mod pools;
mod ssh;

use crate::rig::{Client, Controller};

/// An administrator of the shared cluster, and a new namespace there.
fn shared(namespace: &'static str) -> (&'static Client, &'static str) {
    let host = &Controller::shared().0.host;
    (&host.admin, host.namespace(namespace))
}
