//! `move`: hands a Cluster's objects to another host.
//!
//! At no time are both sides running. A ConfigMap in the source records the one point of no return:
//! before it the copy can be repeated or given up, and after it only finished.

use std::collections::HashSet;
use std::path::PathBuf;

use clap::Args;
use http::Method;
use serde_json::{Value, json};

use super::Outcome;
use super::output::{self, Line};
use super::session::{self, Session};
use super::transfer::{self, Uids, dependants, owners, secrets, title};
use crate::api::{Cluster, ProviderDefinition, Resource};
use crate::client::{self, Client, escaped, unless};
use crate::fleet::{CLUSTER_NAME, Membership, Meta, PAUSED, SIMULATED};
use crate::kubeconfig_secret;
use crate::meta::{Object, lookup};
use crate::provider::{Definition, Providers};

const RECORD: &str = "kubectl-capi-move";

#[derive(Args)]
pub(super) struct Move {
    /// The Cluster. Without it, everything in the namespace moves
    cluster: Option<String>,
    /// The host to move to
    #[arg(long, value_name = "FILE")]
    to_kubeconfig: PathBuf,
    /// The context in that kubeconfig
    #[arg(long, value_name = "NAME")]
    to_context: Option<String>,
    /// Check, and list what would move, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Give up a move that failed while copying, and resume the source
    #[arg(long, conflicts_with = "dry_run")]
    abort: bool,
}

struct Pivot<'a> {
    session: &'a Session,
    target: Client,
    cluster: Option<&'a str>,
    /// The namespace, as the start of a path.
    home: String,
}

impl Move {
    pub async fn run(&self, session: &Session) -> Outcome {
        let target = session::open_other("the target", &self.to_kubeconfig, self.to_context.as_deref()).await?;
        let pivot = Pivot {
            session,
            target,
            cluster: self.cluster.as_deref(),
            home: format!("/api/v1/namespaces/{}", escaped(&session.namespace)),
        };
        let (source, record) = (&session.client, format!("{}/configmaps/{RECORD}", pivot.home));
        let terms = json!({"cluster": pivot.cluster.unwrap_or_default(), "target": identity(&pivot.target).await?});
        if terms["target"] == identity(source).await? {
            return Err("the target is the source".into());
        }
        let begun = source.get::<Value>(&record).await?.map(|mut record| record["data"].take());
        if begun.as_ref().is_some_and(|begun| ["cluster", "target"].iter().any(|term| begun[term] != terms[term])) {
            return Err(format!(
                "another move from this namespace is unfinished (see the ConfigMap {RECORD}); run that one again first"
            )
            .into());
        }
        let is_copied = begun.as_ref().is_some_and(|begun| begun["copied"] == "true");
        let mut objects = pivot.select().await?;
        if self.abort {
            if begun.is_none() || is_copied {
                return Err(
                    "no move is being copied; one that is past that can only be finished, by running it again".into()
                );
            }
            transfer::remove(&pivot.target, &pivot.copies().await?).await?;
            transfer::resume(source, &objects).await?;
            source.delete_at(&record, Value::Null).await?;
            return session
                .output
                .result(json!({"aborted": true}), [Line::of("The move is given up, and the source is running.")]);
        }
        if begun.is_none() {
            pivot.check(&objects).await?;
        }
        if self.dry_run || (begun.is_none() && objects.is_empty()) {
            let (definitions, secrets) = (pivot.definitions(&objects).await?, pivot.secrets(&objects).await?);
            let titles: Vec<_> = definitions.iter().chain(&secrets).chain(&objects).map(title).collect();
            let lines = titles.iter().map(|title| Line::of(format_args!("{title} would be moved")));
            return session.output.result(
                json!({"dryRun": self.dry_run, "objects": titles}),
                lines.chain(titles.is_empty().then(|| Line::of("There is nothing to move."))),
            );
        }
        if begun.is_none() {
            source
                .call::<Value>(
                    Method::POST,
                    &format!("{}/configmaps", pivot.home),
                    &json!({"metadata": {"name": RECORD}, "data": terms}),
                )
                .await?;
        }
        if !is_copied {
            objects = pivot
                .copy()
                .await
                .map_err(|why| format!("{}. The source is paused: run the move again, or with --abort", why.0))?;
            source.patch::<Value>(&record, json!({"data": {"copied": "true"}})).await?;
        }
        pivot.finish(&objects).await.map_err(|why| format!("{}. Run the move again to finish it", why.0))?;
        source.delete_at(&record, Value::Null).await?;
        session.output.result(json!({"moved": transfer::census(&objects)}), [Line::of("The move is complete.")])
    }
}

async fn identity(client: &Client) -> Outcome<Value> {
    let namespace: Value = client.call(Method::GET, "/api/v1/namespaces/kube-system", &Value::Null).await?;
    Ok(namespace["metadata"]["uid"].clone())
}

fn class_of(object: &Value) -> Option<&str> {
    let spec = object["spec"].get("template").map_or(&object["spec"], |template| &template["spec"]);
    spec["providerSpec"]["valueFrom"]["machineClass"]["name"].as_str()
}

impl Pivot<'_> {
    async fn all(&self, client: &Client) -> Outcome<Vec<Value>> {
        Ok(transfer::list(client, Some(&self.session.namespace)).await?)
    }

    async fn copies(&self) -> Outcome<Vec<Value>> {
        Ok(self.all(&self.target).await?.into_iter().filter(transfer::is_copy).collect())
    }

    /// What is to leave the source. A class that others use too stays, and is copied like a Secret.
    async fn select(&self) -> Outcome<Vec<Value>> {
        let all = self.all(&self.session.client).await?;
        let Some(name) = self.cluster else { return Ok(all) };
        let clusters: Vec<Cluster> = all
            .iter()
            .filter(|own| own["kind"] == "Cluster")
            .map(|own| serde_json::from_value(own.clone()))
            .collect::<Result<_, _>>()?;
        let is_member = |object: &Value| {
            let named = object.label(CLUSTER_NAME).or(object["spec"]["template"].label(CLUSTER_NAME));
            match object["kind"].as_str() {
                Some("Cluster") => object.name() == name,
                Some("MachineClass") => false,
                _ => Membership::of(named, &clusters).name() == Some(name),
            }
        };
        let classes = |of_members: bool| {
            all.iter().filter(|own| is_member(own) == of_members).filter_map(class_of).collect::<HashSet<_>>()
        };
        let own_classes = &classes(true) - &classes(false);
        Ok(all
            .iter()
            .filter(|own| is_member(own) || (own["kind"] == "MachineClass" && own_classes.contains(own.name())))
            .cloned()
            .collect())
    }

    /// `objects`, with the classes that they share with others.
    async fn with_classes(&self, objects: &[Value]) -> Outcome<(Vec<Value>, Vec<Value>)> {
        let used: HashSet<_> = objects.iter().filter_map(class_of).collect();
        let mut shared = self
            .session
            .client
            .list::<Value>(&client::collection::<crate::api::MachineClass>(Some(&self.session.namespace)))
            .await?;
        shared.retain(|class| {
            used.contains(class.name()) && objects.iter().all(|own| own.meta("uid") != class.meta("uid"))
        });
        Ok(([objects, &shared].concat(), shared))
    }

    async fn secrets(&self, objects: &[Value]) -> Outcome<Vec<Value>> {
        let mut all = self.session.client.list::<Value>(&format!("{}/secrets", self.home)).await?;
        all.iter_mut().for_each(|secret| (secret["apiVersion"], secret["kind"]) = ("v1".into(), "Secret".into()));
        Ok(secrets::select(all, &self.with_classes(objects).await?.0))
    }

    /// Those that recognise a value of `objects`, and that the target lacks.
    async fn definitions(&self, objects: &[Value]) -> Outcome<Vec<Value>> {
        let path = client::collection::<ProviderDefinition>(None);
        let (own, theirs) = (
            self.session.client.list::<ProviderDefinition>(&path).await?,
            self.target.list::<ProviderDefinition>(&path).await?,
        );
        let providers =
            Providers::new(own.iter().filter_map(|own| Definition::from_object(own).ok()).map(Into::into).collect());
        let mut used = HashSet::new();
        for object in &self.with_classes(objects).await?.0 {
            let slots = object["kind"].as_str().and_then(Resource::of_kind).map_or(&[][..], |resource| resource.slots);
            used.extend(slots.iter().filter_map(|slot| {
                Some(providers.recognise(slot.target, lookup(object, slot.path)?)?.definition.name.clone())
            }));
        }
        let mut lacking = Vec::new();
        for definition in own.iter().filter(|own| used.contains(own.name())) {
            match theirs.iter().find(|other| other.name() == definition.name()) {
                Some(other) if other.spec == definition.spec => {}
                Some(_) => output::warn(format_args!(
                    "the target has its own ProviderDefinition {}, which stays",
                    definition.name()
                )),
                None => lacking.push(json!(definition)),
            }
        }
        Ok(lacking)
    }

    /// All that can be known to fail before anything is paused.
    async fn check(&self, objects: &[Value]) -> Outcome {
        let served = self.target.list::<Value>(&client::collection::<ProviderDefinition>(None)).await;
        served.map_err(|error| format!("cluster-apiserver must be running on the target: {error}"))?;
        let there = self.all(&self.target).await?;
        let is_cluster = |own: &Value| own["kind"] == "Cluster" && Some(own.name()) == self.cluster;
        if let Some(name) = self.cluster.filter(|_| !objects.iter().chain(&there).any(is_cluster)) {
            return Err(self.session.not_found("Cluster", name).into());
        }
        transfer::require_rest(objects)?;
        let taken: std::collections::HashMap<_, _> = there.iter().map(|own| (title(own), own)).collect();
        let is_same_class =
            |own: &Value, other: &Value| own["kind"] == "MachineClass" && own["providerSpec"] == other["providerSpec"];
        for object in &self.with_classes(objects).await?.0 {
            if taken.get(&title(object)).is_some_and(|other| !is_same_class(object, other)) {
                return Err(format!("the target has another {}", title(object)).into());
            }
        }
        let secrets = self.secrets(objects).await?;
        for secret in &secrets {
            let other = self.target.get::<Value>(&format!("{}/secrets/{}", self.home, escaped(secret.name()))).await?;
            if other.is_some_and(|other| other["data"] != secret["data"]) {
                return Err(format!("the target has another {}", title(secret)).into());
            }
        }
        self.check_nodes(objects, &secrets).await
    }

    /// A Machine whose Node the target's controllers cannot see would be taken for dead, and replaced.
    async fn check_nodes(&self, objects: &[Value], secrets: &[Value]) -> Outcome {
        let clusters: Vec<_> = objects.iter().filter(|own| own["kind"] == "Cluster").map(Object::name).collect();
        let is_remote = |machine: &Value| {
            let cluster = machine.label(CLUSTER_NAME).or(clusters.first().copied().filter(|_| clusters.len() == 1));
            cluster
                .is_some_and(|cluster| secrets.iter().any(|secret| secret.name() == kubeconfig_secret::name(cluster)))
        };
        let linked = objects.iter().filter(|own| !is_remote(own));
        let linked: Vec<_> = linked.filter_map(|own| Some((own, own["status"]["nodeRef"]["name"].as_str()?))).collect();
        if linked.is_empty() {
            return Ok(());
        }
        // A simulated Node registers again wherever its Machine is.
        let mut nodes =
            self.session.client.list::<Value>(&format!("/api/v1/nodes?labelSelector={}", escaped(SIMULATED))).await?;
        if linked.iter().any(|(_, name)| nodes.iter().any(|node| node.name() == *name)) {
            output::warn("simulated Nodes of the source will register anew in the target; their old Node objects stay");
        }
        nodes.extend(self.target.list::<Value>("/api/v1/nodes").await?);
        let reachable: HashSet<_> = nodes.iter().map(Object::name).collect();
        linked.iter().find(|(_, node)| !reachable.contains(node)).map_or(Ok(()), |(machine, node)| {
            let advice = "give its Cluster a Secret CLUSTER-kubeconfig that leads to the Node's cluster";
            Err(format!("the target could not see the Node {node} of {}; {advice}", title(machine)).into())
        })
    }

    async fn copy(&self) -> Outcome<Vec<Value>> {
        let objects = transfer::pause(&self.session.client, async || self.select().await).await?;
        objects.iter().find(|own| own.is_terminating()).map_or(Ok(()), |_| transfer::require_rest(&objects))?;
        let create = async |collection: &str, object: &Value, uids: &Uids| {
            let created =
                unless(409, self.target.call::<Value>(Method::POST, collection, &transfer::as_new(object, uids)).await);
            created.map(drop).map_err(|error| format!("{}: {error}", title(object)))
        };
        if self.target.get::<Value>(&self.home).await?.is_none() {
            create("/api/v1/namespaces", &self.session.client.get(&self.home).await?.unwrap_or_default(), &Uids::new())
                .await?;
        }
        for definition in self.definitions(&objects).await? {
            create(&client::collection::<ProviderDefinition>(None), &definition, &Uids::new()).await?;
        }
        let classes = client::collection::<crate::api::MachineClass>(Some(&self.session.namespace));
        for class in self.with_classes(&objects).await?.1 {
            create(&classes, &class, &Uids::new()).await?;
        }
        // The check has shown that a class of the same name there is the same.
        let there = self.target.list::<Value>(&classes).await?;
        let is_there = |own: &Value| {
            own["kind"] == "MachineClass"
                && there.iter().any(|other| other.name() == own.name() && !transfer::is_copy(other))
        };
        let uids = transfer::copy(
            &self.target,
            &objects.iter().filter(|own| !is_there(own)).cloned().collect::<Vec<_>>(),
            Uids::new(),
        )
        .await?;
        let secrets = self.secrets(&objects).await?;
        for secret in &secrets {
            create(&format!("{}/secrets", self.home), secret, &uids).await?;
        }
        for object in objects.iter().chain(&secrets) {
            let staying =
                owners(object).filter(|owner| owner["uid"].as_str().is_none_or(|uid| !uids.contains_key(uid)));
            staying.for_each(|owner| {
                output::warn(format_args!(
                    "the copy of {} has lost its owner {}, which does not move",
                    title(object),
                    owner["name"]
                ))
            });
        }
        Ok(objects)
    }

    async fn finish(&self, objects: &[Value]) -> Outcome {
        let source = &self.session.client;
        transfer::resume(&self.target, &self.copies().await?).await?;
        // Whatever was made in the source after the copy is not on the target, and stays.
        let there: HashSet<_> = self.all(&self.target).await?.iter().map(title).collect();
        let chosen: HashSet<_> = objects.iter().map(title).filter(|title| there.contains(title)).collect();
        let mut moved = self.all(source).await?;
        moved.retain(|own| {
            transfer::is_paused_here(own) || (own.annotation(PAUSED).is_some() && chosen.contains(&title(own)))
        });
        for dependant in dependants::find(source, Some(&self.session.namespace), &moved).await? {
            if !dependant.path.starts_with(&format!("{}/secrets/", self.home)) {
                output::warn(format_args!(
                    "{} does not move, and stays in the source without its owner",
                    dependant.path
                ));
                dependant.point_to(source, &Uids::new()).await?;
            }
        }
        transfer::remove(source, &moved).await
    }
}
