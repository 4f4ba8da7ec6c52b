"""The dashboard and the alerts, with a real Prometheus."""

import json
import math
import re
import subprocess

import numpy as np
import pytest

import ketstream
from scripts.local_server import ROOT, LocalServer
from tests.support.prometheus import prometheus
from tests.support.tools import needs
from tests.support.wire import Call, budget_held, eventually

pytestmark = pytest.mark.checkout
DEPLOY = ROOT / "deploy"


@needs("promtool")
def test_alerts_fire_when_they_should():
    subprocess.run(
        ["promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml"], check=True
    )
    subprocess.run(["promtool", "test", "rules", ROOT / "tests/deploy/alerts_test.yml"], check=True)
    tested = (ROOT / "tests/deploy/alerts_test.yml").read_text()
    for name in re.findall(r"alert: (\w+)", (DEPLOY / "prometheus/alerts.yml").read_text()):
        assert f"alertname: {name}" in tested


def test_alerts_and_docs_name_only_metrics_that_exist(server):
    texts = [DEPLOY / "prometheus/alerts.yml", ROOT / "docs/deployment.md"]
    names = set(re.findall(r"ketstream_\w+", "".join(each.read_text() for each in texts)))
    assert names - set(re.findall(r"(?m)^\w+", server.scrape())) == {"ketstream_mean_queue_seconds"}


@needs("prometheus")
def test_every_dashboard_query_has_data_from_loaded_servers(tmp_path):
    dashboard = json.loads((DEPLOY / "grafana/dashboards/ketstream.json").read_text())
    with (
        LocalServer("--devices=cpu") as first,
        LocalServer("--devices=cpu,cpu") as second,
        prometheus(tmp_path, [first, second]) as query,
    ):
        clients = [ketstream.Client(server.tcp) for server in (first, second)]
        for client in clients * 2:
            client.encode(np.ones((123, 2)), "angle", 2)
        assert eventually(lambda: query("sum(ketstream_encoded_vectors_total) == 4 * 123"))

        def series(expression, **variables):
            for client in clients:
                client.gram(np.ones((5, 2)), "angle", 2)
                with pytest.raises(ketstream.InvalidInput):
                    client.encode([0], "amplitude", 1)
            for name, value in {"instance": ".*", "device": ".*", **variables}.items():
                expression = expression.replace(f"${name}", value)
            rows = query(expression.replace("$__rate_interval", "1m"))
            return [row["metric"] for row in rows if math.isfinite(float(row["value"][1]))]

        for target in [each for panel in dashboard["panels"] for each in panel["targets"]]:
            if "ketstream_gpu_" in target["expr"]:  # Prometheus must still accept the query.
                assert not series(target["expr"])
                continue
            assert eventually(lambda target=target: series(target["expr"])), target
            legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            assert all(legend <= set(labels) for labels in series(target["expr"])), target
            assert not series(target["expr"], instance="another"), target

        for variable in dashboard["templating"]["list"][1:]:
            selector, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", variable["query"]
            ).groups()
            assert len({labels[label] for labels in series(selector)}) == 2


@needs("prometheus")
def test_no_alert_fires_for_an_idle_server(tmp_path):
    with LocalServer("--devices=cpu") as idle, prometheus(tmp_path, [idle]) as query:
        assert query('ALERTS{alertstate="firing"}') == []


@needs("prometheus")
def test_alerts_fire_under_the_loads_that_they_are_for(tmp_path):
    (tmp_path / "tokens").write_text("one\n")
    flags = "--devices=cpu", "--host_memory=64MiB"
    with (
        LocalServer(*flags, "--max_streams=3") as full,
        LocalServer(*flags, f"--token_file={tmp_path}/tokens") as guarded,
        LocalServer(*flags) as calm,
        prometheus(tmp_path, [full, guarded, calm]) as query,
        budget_held(full, 64),
        Call(full.tcp) as waiting,
    ):
        waiting.send([[1.0]], "basis", 18)
        assert eventually(lambda: full.metric("memory_waiters"))
        owner = ketstream.Client(guarded.unix, token="one")
        held = owner.empty((30 << 17, 1))
        names = {each.metrics_url.split("/")[2]: each for each in (full, guarded, calm)}

        def firing():
            for server, error in [
                (full, ketstream.Unavailable),
                (guarded, ketstream.Unauthenticated),
            ]:
                with pytest.raises(error):
                    ketstream.Client(server.tcp, retries=0).encode(1, "basis", 1)
            ketstream.Client(calm.tcp).encode(1, "basis", 1)
            found = [each["metric"] for each in query('ALERTS{alertstate="firing"}')]
            return {(each["alertname"], names[each["instance"]]) for each in found}

        expected = {
            ("KetstreamWaitingForMemory", full),
            ("KetstreamFailingBatches", full),
            ("KetstreamRefusedTokens", guarded),
            ("KetstreamMemoryHeldByClients", guarded),
        }
        assert eventually(lambda: firing() == expected), firing()
        del held
        calm.process.kill()
        assert eventually(lambda: query('ALERTS{alertname="KetstreamDown",alertstate="firing"}'))
