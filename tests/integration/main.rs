//! The server as its users meet it: a real process, with real etcd, kube-apiserver, kubectl and Helm, on loopback.

mod admission;
mod apply;
mod backup;
mod chart;
mod collector;
mod compatibility;
mod controllers;
mod degraded;
mod differential;
mod documents;
mod durability;
mod encryption;
mod hosted;
mod identity;
mod limits;
mod operations;
mod plugin;
mod policy;
#[path = "../process/mod.rs"]
mod process;
mod provider;
mod reading;
mod rig;
mod robustness;
mod writing;
