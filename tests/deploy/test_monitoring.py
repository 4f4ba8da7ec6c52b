"""The dashboard and the alerts, with a real Prometheus."""

import contextlib
import json
import math
import re
import subprocess
import urllib.parse

import numpy as np
import pytest

import ketstream
from scripts.local_server import ROOT, LocalServer, open_url
from tests.support.tools import background, free_port, needs
from tests.support.wire import eventually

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


@contextlib.contextmanager
def prometheus(folder, servers):
    """Runs the shipped configuration, but quicker. Gives a function that evaluates a query."""
    targets = json.dumps([server.metrics_url.split("/")[2] for server in servers])
    text = (DEPLOY / "prometheus/prometheus.yml").read_text().replace("15s", "200ms")
    (folder / "prometheus.yml").write_text(text.replace('["ketstream:9464"]', targets))
    (folder / "alerts.yml").symlink_to(DEPLOY / "prometheus/alerts.yml")
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        with open_url(
            f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        ) as page:
            return json.load(page)["data"]["result"]

    def ready():
        with contextlib.suppress(OSError):
            return len(query("up == 1")) == len(servers)

    with background(
        "prometheus", f"--web.listen-address={address}", "--log.level=error", cwd=folder
    ):
        assert eventually(ready)
        yield query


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
