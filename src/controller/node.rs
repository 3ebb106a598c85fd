//! The Nodes that Machines become: where they are, which is whose, and what is done to them.

pub(super) mod drain;
pub(super) mod marks;
pub(super) mod matching;
mod workloads;

pub(super) use workloads::{KUBECONFIG_SECRET, Nodes, Workloads};
