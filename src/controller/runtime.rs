//! What every controller runs on: caches, work queues, the Lease, metrics and Events.

pub(super) mod endpoints;
mod events;
mod informer;
pub(super) mod leader;
mod metrics;
mod queue;

pub(super) use events::Events;
pub(super) use informer::{Informer, read_all};
pub(super) use metrics::Metrics;
pub(super) use queue::{Outcome, Queue, RESYNC, soonest};
