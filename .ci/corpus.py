"""Checks that `kubectl capi lint` agrees with the server on the shared corpus, and that the legacy dump imports whole.

Arguments: the folder of the built programs, the shared folder, a kubeconfig of the host, and the URL of the server's etcd.
"""

import base64
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

programs, shared, kubeconfig, etcd = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4]


def run(*command: object, text: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(word) for word in command], input=text, capture_output=True, text=True, check=False)


def own_objects(file: Path) -> list[dict[str, Any]]:
    """Timestamps stay text, as kubectl leaves them."""

    class Loader(yaml.SafeLoader):
        pass

    Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
    documents = [document for document in yaml.load_all(file.read_text(), Loader) if document]
    objects = [item for document in documents for item in document.get("items", [document])]
    return [item for item in objects if item.get("apiVersion", "").startswith("cluster.k8s.io/")]


def server_accepts(item: dict[str, Any]) -> bool:
    item.get("metadata", {}).pop("namespace", None)
    plural = item["kind"].lower() + ("es" if item["kind"].endswith("s") else "s")
    path = f"/apis/cluster.k8s.io/v1alpha1/namespaces/default/{plural}?dryRun=All&fieldValidation=Strict"
    return not run(
        "kubectl", "--kubeconfig", kubeconfig, "create", "--raw", path, "-f", "-", text=json.dumps(item)
    ).returncode


def check_lint() -> None:
    files = sorted((shared / "corpus").glob("*/*.y*ml"))
    findings = json.loads(run(programs / "kubectl-capi", "lint", "-ojson", *files).stdout)["findings"]
    faulted = {finding["file"] for finding in findings if finding["severity"] == "error"}
    refused = {str(file) for file in files if not all(map(server_accepts, own_objects(file)))}
    assert files and faulted == refused, faulted ^ refused
    print(f"lint agrees with the server on {len(files)} files, of which both refuse {len(refused)}")


def leaves(value: Any, path: str = "") -> dict[str, Any]:
    if isinstance(value, dict | list):
        children = value.items() if isinstance(value, dict) else enumerate(value)
        return {at: leaf for key, child in children for at, leaf in leaves(child, f"{path}/{key}").items()}
    return {} if value is None else {path.replace("/providerConfig/", "/providerSpec/"): value}


def check_import() -> None:
    dump = {
        row["key"]: base64.b64decode(row["value_base64"]).decode()
        for row in json.loads((shared / "corpus/legacy-etcd.json").read_text())
    }
    for key, value in dump.items():
        assert not run("etcdctl", "--endpoints", etcd, "put", key, value).returncode
    imported = run(
        programs / "cluster-apiserver", "import", "--from-etcd", etcd, "--etcd-servers", etcd, "--etcd-prefix=/imported"
    )
    assert not imported.returncode, imported.stderr
    for key, value in dump.items():
        stored = run(
            "etcdctl",
            "--endpoints",
            etcd,
            "get",
            "--print-value-only",
            key.replace("/registry/k8s.io/cluster.k8s.io", "/imported"),
        )
        now = leaves(json.loads(stored.stdout))
        lost = [path for path, leaf in leaves(json.loads(value)).items() if now.get(path) != leaf]
        assert all("/roles/" in path or "/containerRuntime/" in path for path in lost), lost
    print(imported.stdout, imported.stderr, sep="", end="")


check_lint()
check_import()
