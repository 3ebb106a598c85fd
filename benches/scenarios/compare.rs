//! This server against the same kinds as CRDs, and against itself with provider config at work.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::load::*;
use crate::process::Process;
use crate::rig::*;

const FLEET: usize = 10_000;
const WATCHERS: usize = 200;
const WORKLOADS: [&str; 7] = [
    "create",
    "patch status",
    "get",
    "consistent list of all",
    "list, 1% by label",
    "server-side apply",
    "watch events",
];
const ENDLESS: std::ops::Range<usize> = 0..1 << 30;

fn rates(host: &Host, port: u16) -> [f64; 7] {
    let clients = connect(host, port, CLIENTS);
    let [create, status] = populate(&clients, 0..FLEET, false);
    [
        create,
        status,
        rate(&clients, ENDLESS, SPAN, |number| Request::get(format_args!("/m{}", number % FLEET), 1)),
        rate(&clients[..2], ENDLESS, SPAN, |_| Request::get("", FLEET)),
        rate(&clients, ENDLESS, SPAN, |number| {
            Request::get(format_args!("?labelSelector=shard=s{}", number % 100), 100)
        }),
        rate(&clients, ENDLESS, SPAN, |number| Request::apply(number % FLEET, number + 1)),
        Watchers::open(&connect(host, port, WATCHERS), WATCHERS, |_| String::new()).rate(&clients, 500),
    ]
}

fn settled(process: &Process) -> f64 {
    std::thread::sleep(Duration::from_secs(5));
    process.memory("VmRSS")
}

/// From `kill -9` to the first full list.
fn restart_time(client: &Client, restart: impl FnOnce()) -> f64 {
    let started = Instant::now();
    restart();
    // The peer answers a list with a limit from etcd, before its cache is ready for the whole.
    eventually("it lists", || client.get(&format!("{MACHINES}?labelSelector=shard=s0")).code == 200);
    block_on(Request::get("", FLEET).send(client));
    started.elapsed().as_secs_f64()
}

fn of_crds() -> ([f64; 7], f64, f64) {
    let mut host = Host::bare("kube-apiserver", &[]);
    host.admin.create(CRDS, &structural_crd("Machine"));
    host.admin.until(MACHINES, |_| true);
    (rates(&host, host.port), settled(&host.process), restart_time(&host.admin.clone(), || host.restart()))
}

pub fn with_crds() {
    let (crds, crd_memory, crd_restart) = of_crds();
    let (direct, memory, restart) = {
        let mut cluster = Cluster::start(&[], "namespace");
        let server = &mut cluster.server;
        (
            rates(&cluster.host, server.port),
            settled(&server.process),
            restart_time(&server.admin.clone(), || server.restart()),
        )
    };
    let cluster = Cluster::start(&[], "namespace");
    let proxied = rates(&cluster.host, cluster.host.port);
    println!("| Per second | CRDs | Through the host | Direct |\n|---|---|---|---|");
    for (index, name) in WORKLOADS.iter().enumerate() {
        let digits = usize::from(crds[index] < 10.0);
        let cell = |own: f64| format!("{own:.digits$} ({:.1}×)", own / crds[index]);
        println!("| {name} | {:.digits$} | {} | {} |", crds[index], cell(proxied[index]), cell(direct[index]));
    }
    println!(
        "\nRestart to a full list: {restart:.2} s, against {crd_restart:.1} s. Settled memory: {memory:.0} MiB, against {crd_memory:.0} MiB."
    );
}

pub fn provider_config() {
    let cluster = Cluster::start(&[], "namespace");
    let (host, port) = (&cluster.host, cluster.server.port);
    let (clients, half) = (connect(host, port, CLIENTS), FLEET / 2);
    let create = |range, is_known| rate(&clients, range, Duration::MAX, move |index| Request::create(index, is_known));
    let report = |what: &str, without: f64, with: f64| {
        println!("| {what} | {without:.0} | {with:.0} | {:.0}% |", with / without * 100.0)
    };
    println!("| Per second | Without | With | Kept |\n|---|---|---|---|");
    report("create, with a built-in definition", create(0..half, false), create(half..FLEET, true));
    let list = |view: &'static str| {
        let request =
            move |number: usize| Request::get(format_args!("?labelSelector=shard=s{}&{view}", 50 + number % 50), 100);
        rate(&clients, 0..50, Duration::MAX, request);
        rate(&clients, ENDLESS, SPAN, request)
    };
    const VIEW: &str = "providerVersion=aws-machine/v2";
    report("list, in a converted view", list(""), list(VIEW));
    let watch = |view: &str| {
        let watchers = Watchers::open(&connect(host, port, WATCHERS), WATCHERS, |_| view.into());
        let (started, first) = (Instant::now(), fastrand::usize(1..1 << 30));
        rate(&clients, 0..1000, Duration::MAX, move |number| Request::status(half + number, first));
        eventually("every event has come", || {
            watchers.events.load(std::sync::atomic::Ordering::Relaxed) == 1000 * WATCHERS
        });
        (1000 * WATCHERS) as f64 / started.elapsed().as_secs_f64()
    };
    report("watch events, in a converted view", watch(""), watch(VIEW));
    host.grant(
        None,
        ("User", "reader"),
        json!({"apiGroups": ["cluster.k8s.io"], "resources": ["machines"], "verbs": ["get"]}),
    );
    let readers: Vec<_> = (0..CLIENTS).map(|_| host.client(port, "reader", None)).collect();
    let get = |clients| rate(clients, ENDLESS, SPAN, |number| Request::get(format_args!("/m{}", number % FLEET), 1));
    report("get, by a caller who needs an access review", get(&clients), get(&readers));
}
