//! `tree`, `rollout`, `upgrade` and `doctor`.

use serde_json::{Value, json};

use crate::rig::*;

fn shared(namespace: &str) -> (&'static Client, Kubectl) {
    let host = &Controller::shared().0.host;
    (&host.admin, host.kubectl(host.namespace(namespace)))
}

#[test]
fn a_rollout_is_paused_resumed_restarted_and_undone() {
    let (admin, shell) = shared("capi-rollout");
    let deployment = path(
        &admin.create(&at("capi-rollout", "machinedeployments"), &simulated_pool("MachineDeployment", "d", json!({}))),
    );
    let machine = || running(admin, "capi-rollout", 1).remove(0);
    assert!(
        shell
            .capi("rollout status machinedeployment/d")
            .unwrap()
            .contains("machinedeployment.cluster.k8s.io/d successfully rolled out")
    );
    let first = machine();
    assert!(shell.capi("rollout undo d").unwrap_err().contains("there is no earlier revision"));
    assert_eq!(shell.capi_json("rollout pause md d")["spec"]["paused"], true);
    assert!(shell.capi("rollout restart d").unwrap_err().contains("is paused"));
    admin.patch(&deployment, template_of(json!({"taints": [{"key": "a", "effect": "NoSchedule"}]}))).ok();
    assert!(shell.capi("rollout status d --timeout=1s").unwrap_err().contains("timed out after 1s"));
    for words in ["resume d", "status d", "undo d --to-revision=1", "status d", "restart d", "status d"] {
        shell.capi(&format!("rollout {words}")).unwrap();
    }
    assert!(machine()["spec"]["taints"].is_null() && name(&machine()) != name(&first));
    assert_eq!(shell.capi_json("rollout history d")["items"].as_array().unwrap().last().unwrap()["revision"], 4);
    assert!(shell.capi("rollout undo d --to-revision=9").unwrap_err().contains("there is no revision 9"));
    assert!(shell.capi("rollout status deployment/d").unwrap_err().contains("only a machinedeployment"));
    assert!(shell.capi("rollout status e").unwrap_err().contains("there is no MachineDeployment \"e\""));
}

#[test]
fn an_upgrade_takes_the_control_plane_first_and_the_tree_says_what_is_stuck() {
    let ((admin, shell), machines) = (shared("capi-upgrade"), at("capi-upgrade", "machines"));
    admin.create(&at("capi-upgrade", "clusters"), &cluster("c"));
    admin.create(&at("capi-upgrade", "machinedeployments"), &simulated_pool("MachineDeployment", "d", json!({})));
    running(admin, "capi-upgrade", 1);
    assert!(shell.capi("upgrade --to 1.35.0").unwrap_err().contains("1.35.0 cannot run with 1.34"));
    let control_plane =
        with(&machine_of("cp", simulated(json!({}))), json!({"spec": {"versions": {"controlPlane": "1.34.3"}}}));
    admin.create(&machines, &control_plane);
    running(admin, "capi-upgrade", 2);
    assert!(shell.capi("upgrade --to 1.36.0").unwrap_err().contains("one minor version at a time"));
    let mut events = admin.watch(&machines, &format!("resourceVersion={}", version(&admin.get(&machines).ok())));
    assert_eq!(
        shell.capi_json("upgrade c --to v1.35.1 --dry-run")["steps"],
        json!(["machine/cp", "machinedeployment/d"])
    );
    shell.capi("upgrade --to v1.35.1").unwrap();
    assert_eq!(each(&running(admin, "capi-upgrade", 2), "/status/versions/kubelet"), ["v1.35.1"; 2]);
    assert!(
        events
            .by_ref()
            .take_while(|(kind, _)| kind != "ADDED")
            .any(|(_, now)| now["status"]["versions"]["kubelet"] == "v1.35.1")
    );

    let failed = admin.create(&machines, &machine("failed"));
    admin.patch(&format!("{}/status", path(&failed)), json!({"status": {"errorMessage": "no \x1b[2Jroom"}})).ok();
    let tree = shell.capi_json("tree c")["items"][0].take();
    assert_eq!(each(tree["children"].as_array().unwrap(), "/name"), ["cp", "d", "failed"]);
    assert_eq!(
        each(tree["children"][2]["children"].as_array().unwrap(), "/children/0/children/0/state"),
        ["", "v1.35.1"]
    );
    assert!(
        shell
            .capi("tree")
            .unwrap()
            .lines()
            .any(|line| line.starts_with("├─Machine/failed") && line.ends_with(r"no \u{1b}[2Jroom"))
    );
}

#[test]
fn the_doctor_names_each_cause() {
    let host = Host::start(&[]);
    let (admin, shell) = (&host.admin, host.kubectl("default"));
    let finds = |check: &str, words: &str| {
        eventually(words, || {
            let checks = shell.capi_json("doctor")["checks"].take();
            let is_it = |own: &Value| {
                own["check"] == check && own["result"] == "failed" && own["message"].as_str().unwrap().contains(words)
            };
            checks.as_array().unwrap().iter().any(is_it)
        });
        shell.capi("doctor").unwrap_err();
    };
    finds("storage", "there is no default StorageClass");
    let class = json!({"metadata": {"name": "gp2"}, "provisioner": "kubernetes.io/aws-ebs"});
    admin.create(
        "/apis/storage.k8s.io/v1/storageclasses",
        &with(&class, annotated("storageclass.kubernetes.io/is-default-class", "true")),
    );
    finds("storage", "needs the EBS CSI driver");
    admin.create("/apis/storage.k8s.io/v1/csidrivers", &json!({"metadata": {"name": "ebs.csi.aws.com"}}));
    shell.capi("doctor").unwrap();
    let crd = path(&admin.create(CRDS, &open_crd("Machine")));
    finds("CRDs", "machines.cluster.k8s.io would clash");
    admin.delete(&crd).ok();
    admin.until_gone(API_SERVICE);

    let server = Server::hosted(&host, &[]);
    host.register(&server);
    let [certificate, key] =
        ["crt", "key"].map(|file| server.folder().join("serving").with_extension(file).display().to_string());
    host.kubectl(SYSTEM).run(&format!("create secret tls cluster-apiserver-serving --cert={certificate} --key={key}"));
    assert!(shell.capi("doctor").unwrap().contains("valid for cluster-apiserver.cluster-api-system.svc"));
    admin.patch(API_SERVICE, json!({"spec": {"caBundle": base64(Authority::new("other").pem())}})).ok();
    finds("certificate", "is not valid for cluster-apiserver.cluster-api-system.svc");
    finds("request", "does not go with the APIService's caBundle");
    admin.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/cluster-apiserver").ok();
    finds("RBAC", "may not: create tokenreviews");
    let port = crate::process::free_port();
    admin.create(NODES, &json!({"metadata": {"name": "n"}, "spec": {"providerID": "gce://project/zone/n"}}));
    admin.patch(API_SERVICE, json!({"spec": {"service": {"port": port}}})).ok();
    finds("APIService", &format!("unavailable at localhost:{port}"));
    finds("APIService", &format!("--allow tcp:{port}"));
}
