"""Object stores, on loopback. With an endpoint, a region and keys, clients ask nobody else."""

import http.server
import io
import json
import multiprocessing
import re
import urllib.parse

import numpy as np
import pytest

import ketstream

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
fs = pytest.importorskip("pyarrow.fs")
pytest.importorskip("duckdb")

ROWS = [[1.0, 2.0], [3.0, 4.0]]


@pytest.fixture(scope="module")
def files():
    npy, parquet = io.BytesIO(), io.BytesIO()
    np.save(npy, ROWS)
    pq.write_table(pa.table({"x": ROWS}), parquet)
    return {"a.npy": npy.getvalue(), "a.parquet": parquet.getvalue(), "a.csv": b"x,y\n1,2\n3,4\n"}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_s3(files):
    store = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    store.start()
    try:
        endpoint = f"127.0.0.1:{store.get_host_and_port()[1]}"
        query = f"?endpoint_override={endpoint}&scheme=http&region=us-east-1"
        system, _ = fs.FileSystem.from_uri(f"s3://bucket{query}&allow_bucket_creation=true")
        system.create_dir("bucket")
        for name, content in files.items():
            with system.open_output_stream(f"bucket/{name}") as file:
                file.write(content)
            assert ketstream.read(f"s3://bucket/{name}{query}").tolist() == ROWS
        with pytest.raises(ketstream.InvalidInput, match=r"^s3://bucket/absent\.npy: ") as raised:
            ketstream.read(f"s3://key:hunter2@bucket/absent.npy{query}")
        assert "hunter2" not in str(raised.value)
    finally:
        store.stop()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_google_cloud_storage(files):
    class Objects(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urllib.parse.urlsplit(self.path)
            name = url.path.rpartition("/")[2]
            body = files[name]
            if "alt=media" in url.query:
                first, last = re.findall(r"(\d+)-(\d*)", self.headers.get("Range", "0-"))[0]
                body = body[int(first) : int(last or len(body)) + 1]
            else:
                body = json.dumps({"name": name, "size": len(body), "generation": 1}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Objects) as store:
        # Not a thread, since PyArrow makes some requests with the interpreter locked.
        process = multiprocessing.get_context("fork").Process(target=store.serve_forever)
        process.start()
        query = (
            f"?endpoint_override=127.0.0.1:{store.server_port}&scheme=http&retry_limit_seconds=5"
        )
        try:
            for name in files:
                assert ketstream.read(f"gs://anonymous@bucket/{name}{query}").tolist() == ROWS
        finally:
            process.kill()
            process.join()
