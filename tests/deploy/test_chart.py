"""The Helm chart and the Compose file."""

import concurrent.futures
import json
import re
import subprocess
import time

import pytest

import ketstream
from scripts.local_server import ROOT, LocalServer
from tests.support.clients import client_in
from tests.support.ports import free_port
from tests.support.process import is_serving
from tests.support.replicas import Replicas
from tests.support.tools import background, needs, run
from tests.support.wire import eventually

yaml = pytest.importorskip("yaml")
pytestmark = pytest.mark.checkout

SECURED = "tokens.secret=t,tls.secret=c,tls.requireClientCertificate=true"
EXTERNAL = "tokens.secret=t,external.host=qml.example.test"
VARIANTS = {
    "ingress": f"{EXTERNAL},external.ingress.tlsSecret=c,dashboard.enabled=true",
    "plain": "allowAnonymous=true,gpu.count=0",
    "full": f"{SECURED},gpu.count=2,autoscaling.enabled=true,serviceMonitor.enabled=true,"
    "serviceMonitor.labels.release=monitoring,runtimeClassName=nvidia",
    "local": "tokens.secret=t,nodeLocal.enabled=true,gpu.claimTemplate=each",
    "shared": "allowAnonymous=true,gpu.claim=shared,env[0].name=A,env[0].value=b",
}


def render(values, *more, name="demo"):
    return run("helm", "template", name, ROOT / "deploy/helm", "--set", values, *more)


def objects(*arguments):
    return {each["kind"]: each for each in yaml.safe_load_all(render(*arguments))}


def server_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


@needs("helm")
def test_chart_has_the_projects_version():
    chart = yaml.safe_load(run("helm", "show", "chart", ROOT / "deploy/helm"))
    assert chart["version"] == chart["appVersion"] == ketstream.__version__


@needs("helm")
def test_chart_wires_gpus_secrets_and_probes():
    run("helm", "lint", "--strict", ROOT / "deploy/helm", "--set", VARIANTS["full"])
    full = objects(VARIANTS["full"])
    server = server_of(full["Deployment"])
    assert server["resources"]["limits"] == {"memory": "16Gi", "nvidia.com/gpu": 2}
    assert {"--devices=0,1", "--health_listen=0.0.0.0:50052"} <= set(server["args"])
    assert server["readinessProbe"]["grpc"] == {"port": 50052}
    folders = set(re.findall(r"=(/\S+)/", " ".join(server["args"])))
    assert folders == {mount["mountPath"] for mount in server["volumeMounts"]}
    assert len(folders) == 2
    assert "replicas" not in full["Deployment"]["spec"]
    assert full["Service"]["spec"]["clusterIP"] == "None"
    assert {"HorizontalPodAutoscaler", "PodDisruptionBudget", "ServiceMonitor"} < set(full)
    assert set(objects(VARIANTS["local"])) == {"DaemonSet", "Service"}


@needs("helm")
def test_chart_ships_the_alerts_and_the_dashboard_as_they_are():
    made = objects("allowAnonymous=true,alerts.enabled=true,dashboard.enabled=true")
    alerts = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())
    dashboard = json.loads((ROOT / "deploy/grafana/dashboards/ketstream.json").read_text())
    assert made["PrometheusRule"]["spec"] == alerts
    assert json.loads(made["ConfigMap"]["data"]["ketstream.json"]) == dashboard
    assert made["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"


@needs("helm")
def test_routes_from_outside_reach_the_servers_pods():
    made = list(yaml.safe_load_all(render(VARIANTS["ingress"])))
    ingress, workload = (objects(VARIANTS["ingress"])[kind] for kind in ("Ingress", "Deployment"))
    assert ingress["spec"]["tls"] == [{"hosts": ["qml.example.test"], "secretName": "c"}]
    backend = ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]
    (service,) = (each["spec"] for each in made if each["metadata"]["name"] == backend["name"])
    assert service["selector"] == workload["spec"]["selector"]["matchLabels"]
    assert service["ports"][0]["name"] == backend["port"]["name"]
    route = objects(f"{EXTERNAL},external.gateway.name=public")["GRPCRoute"]["spec"]
    assert route["parentRefs"] == [{"name": "public"}]
    assert route["rules"] == [{"backendRefs": [{"name": backend["name"], "port": 50051}]}]


@needs("helm")
@pytest.mark.parametrize(
    ("values", "text"),
    [
        (EXTERNAL, "either external.gateway or"),
        (f"{VARIANTS['ingress']},tls.secret=c", "unset tls.secret"),
        ("replicas=1", "say who may call"),
        ("tls.requireClientCertificate=true", "needs tls.secret"),
        (f"{VARIANTS['local']},autoscaling.enabled=true", "can't be autoscaled"),
        (f"{VARIANTS['shared']},nodeLocal.enabled=true", "only one node can have"),
        (f"{VARIANTS['shared']},gpu.claimTemplate=each", "not both"),
    ],
)
def test_contradictory_values_are_refused(values, text, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        render(values)
    assert text in capfd.readouterr().err


@needs("helm")
def test_replicas_that_share_a_claim_name_its_gpu_and_divide_its_memory():
    server = server_of(objects(VARIANTS["shared"])["Deployment"])
    assert {"--devices=0", "--device_share=0.5"} <= set(server["args"])
    assert server["env"] == [{"name": "A", "value": "b"}]


@needs("helm")
@pytest.mark.parametrize("variant", ["shared", "local"])
def test_claim_is_refused_on_a_cluster_that_would_drop_it(variant, capfd):
    def accepts(version, *apis):
        flags = [f"--kube-version={version}", *[f"--api-versions={each}" for each in apis]]
        try:
            return "resourceClaims" in render(VARIANTS[variant], *flags)
        except subprocess.CalledProcessError:
            assert "needs Kubernetes 1.34" in capfd.readouterr().err
            return False

    assert not any(accepts(version) for version in ["1.30.4", "1.31.0", "1.33.9-gke.100"])
    assert accepts("1.34.0")
    # A cluster serves this kind only if its operator has turned the feature on.
    assert accepts("1.32.3", "resource.k8s.io/v1beta1/ResourceClaim")
    assert accepts("1.31.3", "resource.k8s.io/v1alpha3/ResourceClaim")


@needs("helm")
def test_node_local_servers_keep_to_gpu_nodes_with_a_claim_each():
    def pod(more=""):
        return objects(VARIANTS["local"] + more)["DaemonSet"]["spec"]["template"]["spec"]

    assert "nvidia.com/gpu.present" in json.dumps(pod()["affinity"])
    assert pod()["resourceClaims"] == [{"name": "gpu", "resourceClaimTemplateName": "each"}]
    assert pod(",nodeSelector.pool=a")["affinity"] == {}
    assert pod(",gpu.claimTemplate=,gpu.count=0")["affinity"] == {}


@needs("helm")
@pytest.mark.parametrize("replicas", [1, pytest.param(2, marks=pytest.mark.long)])
def test_no_batch_fails_in_a_rolling_upgrade_while_dns_is_stale(replicas):
    values = f"{VARIANTS['plain']},replicas={replicas},upgrade.dnsDelaySeconds=6"
    deployment = objects(values)["Deployment"]
    with (
        Replicas(replicas, "--devices=cpu", stale_seconds=5) as pods,
        client_in("python", pods.name) as client,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        old = list(pods.servers)
        upgrade = pool.submit(roll, deployment, pods)
        while not upgrade.done():
            client.take(10)
            time.sleep(0.01)
        upgrade.result()
        client.take(500)
        assert [each.process.poll() for each in old] == [0] * replicas
        assert sum(each.metric("encoded_batches_total") for each in pods.servers[replicas:]) > 400


def roll(deployment, pods):
    """Replaces every pod as soon as the deployment's settings allow, as its controller does."""
    spec = deployment["spec"]
    hook = server_of(deployment).get("lifecycle", {"preStop": {"exec": {"command": ["true"]}}})

    def delete(pod):
        pods.withdraw(pod)
        run(*hook["preStop"]["exec"]["command"])
        pod.process.terminate()
        pod.process.wait()

    old, spare = list(pods.servers), spec["strategy"]["rollingUpdate"]["maxUnavailable"]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for pod in old[:spare]:
            pool.submit(delete, pod)
        for number in range(len(old)):
            pods.add()
            time.sleep(spec.get("minReadySeconds", 0))
            for pod in old[spare + number :][:1]:
                pool.submit(delete, pod)


@needs("helm")
def test_server_runs_with_the_charts_own_arguments(tmp_path):
    (tmp_path / "values.yaml").write_text("flags: {max_rows: 20000000, batch_memory: 1GiB}")
    values = "allowAnonymous=true,gpu.count=0,nodeLocal.enabled=true"
    arguments = server_of(objects(values, "-f", tmp_path / "values.yaml")["DaemonSet"])["args"]
    assert "--max_rows=20000000" in arguments
    here = [re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", each) for each in arguments]
    with LocalServer(*[each.replace("/run/ketstream", str(tmp_path)) for each in here]):
        assert is_serving(f"unix:{tmp_path}/grpc.sock")
        assert [each.stat().st_mode & 0o777 for each in tmp_path.glob("grpc.sock*")] == [0o666] * 2


@needs("docker-compose")
def test_compose_file_is_valid_and_publishes_only_on_loopback():
    files = [f"--file={ROOT}/deploy/compose/{name}.yaml" for name in ("compose", "gpu")]
    services = json.loads(run("docker-compose", *files, "config", "--format=json"))["services"]
    assert set(services) == {"ketstream", "prometheus", "grafana"}
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or (ROOT / volume["source"]).is_dir()


# Enough of the Prometheus Operator's definition to check the fields that the chart sets.
SERVICE_MONITOR = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [selector, endpoints]
              properties:
                jobLabel: {type: string}
                selector: {type: object, x-kubernetes-preserve-unknown-fields: true}
                endpoints:
                  type: array
                  items:
                    type: object
                    properties: {port: {type: string}, interval: {type: string}}
"""


@pytest.fixture
def kubectl(tmp_path):
    """Runs a real API server, with no nodes."""
    store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port = free_port()
    run("openssl", "genrsa", "-out", tmp_path / "key", "2048")
    (tmp_path / "users").write_text("secret,test,1,system:masters\n")
    etcd = [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += [f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"]
    api = [f"--etcd-servers={store}", f"--secure-port={port}", "--bind-address=127.0.0.1"]
    api += ["--advertise-address=192.0.2.1", "--endpoint-reconciler-type=none", "--cert-dir=."]
    api += ["--token-auth-file=users", "--service-account-issuer=https://kubernetes.test"]
    api += ["--service-account-key-file=key", "--service-account-signing-key-file=key"]
    command = ["kubectl", f"--server=https://127.0.0.1:{port}", "--token=secret"]
    command += [
        "--insecure-skip-tls-verify",
        "--kubeconfig=/dev/null",
        f"--cache-dir={tmp_path}/cache",
    ]
    quiet = {"cwd": tmp_path, "stderr": subprocess.DEVNULL}
    with (
        background("etcd", *etcd, f"--initial-cluster=default={peers}", **quiet),
        background("kube-apiserver", *api, **quiet),
    ):
        assert eventually(lambda: subprocess.call([*command, "get", "--raw=/readyz"], **quiet) == 0)
        yield lambda *words, **options: run(*command, *words, **options)


@pytest.mark.long
@needs("helm", "etcd", "kube-apiserver", "kubectl")
def test_api_server_accepts_every_variant(kubectl):
    kubectl("apply", "--filename=-", input=SERVICE_MONITOR)
    kubectl("wait", "--for=condition=Established", "crd", "--all")
    for name, values in VARIANTS.items():
        kubectl("create", "namespace", name)
        # A folder of the node is beyond the restricted standard.
        level = "privileged" if name == "local" else "restricted"
        kubectl("label", "namespace", name, f"pod-security.kubernetes.io/warn={level}")
        text = render(values, "--namespace", name)
        strict = ["--validate=strict", "--warnings-as-errors"]
        created = kubectl("apply", *strict, "--filename=-", input=text)
        assert created.count(" created") == len(list(yaml.safe_load_all(text)))
