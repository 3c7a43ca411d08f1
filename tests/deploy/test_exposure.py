"""No set-up in deploy/ exposes a scheduler or a dashboard, holds a key, or runs as root."""

import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.helpers import ROOT

DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
MANIFESTS = [
    manifest
    for path in sorted(DEPLOY.glob("kubernetes/*.yaml"))
    for manifest in yaml.safe_load_all(path.read_text())
]
SLURM = runpy.run_path(str(DEPLOY / "slurm/run.py"))


def holders(key, tree):
    """Every mapping within ``tree`` that has ``key``."""
    if isinstance(tree, dict):
        if key in tree:
            yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from holders(key, branch)


def containers(pod):
    return [*pod.get("initContainers", []), *pod["containers"]]


def of_kind(kind):
    return [manifest for manifest in MANIFESTS if manifest["kind"] == kind]


def words(command):
    command = shlex.split(command) if isinstance(command, str) else command
    return [part for word in command for part in word.split("=", 1)]


def option(command, name):
    assert command.count(name) == 1
    return command[command.index(name) + 1]


PODS = list(holders("containers", MANIFESTS))
COMMANDS = [
    *(words(service["command"]) for service in SERVICES.values()),
    *(words(container["args"]) for pod in PODS for container in containers(pod)),
]
DASK_COMMANDS = [command for command in COMMANDS if command[0] == "dask"]


def test_every_scheduler_and_worker_is_found():
    assert sorted(command[1] for command in DASK_COMMANDS) == ["scheduler"] * 3 + ["worker"] * 3


@pytest.mark.parametrize("command", DASK_COMMANDS, ids=lambda command: command[1])
def test_dask_speaks_tls_and_keeps_http_on_loopback(command):
    assert re.fullmatch(r"127\.0\.0\.1:\d+", option(command, "--dashboard-address"))
    if command[1] == "scheduler":
        assert option(command, "--protocol") == "tls"
    else:
        assert command[2].startswith("tls://")


def test_the_image_is_not_root_and_opens_no_port():
    last_stage = DOCKERFILE.rpartition("\nFROM ")[2]
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", re.findall(r"^USER (.*)", last_stage, re.M)[-1])
    assert "EXPOSE" not in DOCKERFILE


def test_the_build_gets_only_the_files_that_it_copies():
    rules = re.findall(r"^[^#\n].*", (ROOT / ".dockerignore").read_text(), re.M)
    copies = re.findall(r"^COPY (?!--from)(?:--\S+ )*(.*) \S+$", DOCKERFILE, re.M)
    copied = {name for names in copies for name in names.split()}
    assert rules[0] == "*"
    assert {rule[1:] for rule in rules if rule.startswith("!")} == copied
    assert all((ROOT / name).exists() for name in copied)


@pytest.mark.parametrize("name", SERVICES)
def test_a_compose_service_is_confined(name):
    service = SERVICES[name]
    if "user" in service or service["image"] != "tami-dask":
        assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", service["user"])
    assert service["cap_drop"] == ["ALL"]
    assert not {"privileged", "cap_add"} & set(service)
    assert service.get("network_mode") != "host"


def test_compose_publishes_only_s3_and_only_on_loopback():
    assert [name for name, service in SERVICES.items() if "ports" in service] == ["storage"]
    [port] = SERVICES["storage"]["ports"]
    assert port.startswith("127.0.0.1:")
    assert port.endswith(":8333")
    assert option(words(SERVICES["storage"]["command"]), "-ip.bind") == "127.0.0.1"


@pytest.mark.parametrize("name", ["scheduler", "worker", "client", "storage"])
def test_compose_has_no_default_keys(name):
    for key in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]:
        assert re.fullmatch(rf"\$\{{{key}:\?[^}}]*\}}", SERVICES[name]["environment"][key])


@pytest.mark.parametrize("pod", PODS, ids=lambda pod: pod["containers"][0]["name"])
def test_a_pod_is_confined(pod):
    assert pod["securityContext"]["runAsNonRoot"] is True
    assert pod["securityContext"]["runAsUser"] > 0
    assert pod["automountServiceAccountToken"] is False
    for key in ["hostNetwork", "hostPort", "hostPath", "privileged"]:
        assert not list(holders(key, pod))
    for container in containers(pod):
        assert container["securityContext"]["allowPrivilegeEscalation"] is False
        assert not {"runAsUser", "runAsNonRoot"} & set(container["securityContext"])
        assert {"configMapRef": {"name": "tami-tls-settings"}} in container["envFrom"]


def test_kubernetes_requires_encryption_and_holds_no_keys():
    [settings] = of_kind("ConfigMap")
    assert settings["data"]["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] == "True"
    assert "AWS_" not in str(MANIFESTS)


def test_kubernetes_serves_only_the_scheduler_and_only_inside():
    kinds = {manifest["kind"] for manifest in MANIFESTS}
    assert kinds == {"Namespace", "NetworkPolicy", "ConfigMap", "DaskCluster", "DaskJob"}
    services = [scheduler["service"] for scheduler in holders("service", MANIFESTS)]
    assert len(services) == 2
    for service in services:
        assert service["type"] == "ClusterIP"
        assert "externalIPs" not in service
        assert [port["port"] for port in service["ports"]] == [8786]


def test_the_network_policy_covers_every_pod_and_admits_no_other_namespace():
    [policy], [namespace] = of_kind("NetworkPolicy"), of_kind("Namespace")
    places = {each["metadata"].get("namespace") for each in MANIFESTS if each is not namespace}
    assert places == {namespace["metadata"]["name"]}
    assert policy["spec"]["podSelector"] == {}
    assert "Ingress" in policy["spec"]["policyTypes"]
    for rule in policy["spec"]["ingress"]:
        assert [list(peer) for peer in rule["from"]] == [["podSelector"]]


def test_slurm_speaks_tls_and_keeps_http_on_loopback():
    options, _ = SLURM["parse_arguments"]([str(DEPLOY / "job.toml")])
    settings = SLURM["cluster_settings"](options, Path("/tls"))
    assert settings["protocol"] == "tls"
    assert settings["scheduler_options"] == {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    assert "--no-dashboard" in settings["worker_extra_args"]
    assert option(settings["worker_extra_args"], "--dashboard-address") == "127.0.0.1:0"
    assert "export DASK_CONFIG=/tls/dask.yaml" in settings["job_script_prologue"]


def test_slurms_logs_are_private(tmp_path):
    options, _ = SLURM["parse_arguments"]([str(DEPLOY / "job.toml")])
    prologue = "\n".join(SLURM["cluster_settings"](options, tmp_path)["job_script_prologue"])
    for command in ["-c", prologue], [DEPLOY / "slurm/job.sbatch"]:
        (log := tmp_path / "log").touch()
        log.chmod(0o644)
        with log.open("wb") as file:  # Outside a clone, job.sbatch goes no further.
            subprocess.run(["bash", *command], stdout=file, cwd=tmp_path, env={}, check=False)
        assert log.stat().st_mode & 0o777 == 0o600


def test_workers_get_the_documented_malloc_settings():
    documented = re.findall(r"`(MALLOC_\w+)=(\d+)`", (ROOT / "docs/clusters.md").read_text())
    assert len(documented) == 3
    for name, value in documented:
        assert f"{name}={value}" in DOCKERFILE.split()
        assert SLURM["WORKER_ENVIRONMENT"][name] == value
