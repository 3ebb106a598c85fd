//! The server as its users meet it: a real process, with real etcd, kube-apiserver, kubectl and Helm, on loopback.

mod admission;
mod apply;
mod backup;
mod chart;
mod collector;
mod controllers;
mod differential;
mod documents;
mod durability;
mod encryption;
mod hosted;
mod identity;
mod operations;
mod policy;
#[path = "../process/mod.rs"]
mod process;
mod provider;
mod reading;
mod rig;
mod writing;
