"""A real Prometheus that scrapes some servers."""

import contextlib
import json
import re
import urllib.parse

from scripts.local_server import ROOT, open_url
from tests.support.ports import free_port
from tests.support.tools import background
from tests.support.wire import eventually

DEPLOY = ROOT / "deploy"


@contextlib.contextmanager
def prometheus(folder, servers):
    """Runs the shipped configuration, with seconds for the alerts' minutes.

    It gives a function that evaluates a query.
    """
    targets = json.dumps([server.metrics_url.split("/")[2] for server in servers])
    text = (DEPLOY / "prometheus/prometheus.yml").read_text().replace("15s", "200ms")
    (folder / "prometheus.yml").write_text(text.replace('["ketstream:9464"]', targets))
    alerts = (DEPLOY / "prometheus/alerts.yml").read_text()
    (folder / "alerts.yml").write_text(re.sub(r"(?<=[\[ ])(\d+)m\b", r"\g<1>s", alerts))
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        with open_url(
            f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        ) as page:
            return json.load(page)["data"]["result"]

    def ready():
        # Prometheus takes five seconds to find its targets, so KetstreamDown fires for want of
        # any. That alert ends only at the first evaluation after a scrape.
        with contextlib.suppress(OSError):
            scraped = len(query("up == 1")) == len(servers)
            return scraped and not query('ALERTS{alertname="KetstreamDown"}')

    with background(
        "prometheus", f"--web.listen-address={address}", "--log.level=error", cwd=folder
    ):
        assert eventually(ready)
        yield query
