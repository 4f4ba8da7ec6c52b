"""Real proxies before a server, each with its default limits."""

import contextlib
import socket
import tempfile
from pathlib import Path

import pytest

from tests.support.ports import free_port
from tests.support.tools import background, needs
from tests.support.wire import eventually

_NGINX = """
daemon off; master_process off; user root; pid {folder}/pid; error_log {folder}/log;
events {{}}
http {{
  access_log off;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  server {{ listen {own}; http2 on; {more} location / {{ grpc_pass grpc://{target}; }} }}
}}
"""
# The timeouts are those of Debian's configuration.
_HAPROXY = """
defaults
  mode http
  timeout connect 5000
  timeout client 50000
  timeout server 50000
listen ketstream
  bind {own} proto h2
  server only {target} proto h2
"""
_TRAEFIK = """
http:
  routers:
    all: {{rule: "PathPrefix(`/`)", service: ketstream}}
  services:
    ketstream: {{loadBalancer: {{servers: [url: "h2c://{target}"]}}}}
"""
_SETUPS = {
    "nginx": (_NGINX, "-p {folder} -e {folder}/log -c {folder}/settings.yml"),
    "haproxy": (_HAPROXY, "-db -q -f {folder}/settings.yml"),
    "traefik": (
        _TRAEFIK,
        "--entrypoints.grpc.address={own} --providers.file.filename={folder}/settings.yml "
        "--global.checknewversion=false --global.sendanonymoususage=false --log.level=FATAL {more}",
    ),
}
NAMES = list(_SETUPS)
PROXIES = [pytest.param(name, marks=needs(name)) for name in NAMES]


@contextlib.contextmanager
def proxy(name, target, more=""):
    """Gives the proxy's address. `more` is a setting for nginx or a flag for Traefik."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        values = {"folder": folder, "own": f"127.0.0.1:{port}", "target": target, "more": more}
        settings, flags = (each.format(**values) for each in _SETUPS[name])
        Path(folder, "settings.yml").write_text(settings)

        def passes_calls_on():
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as own:
                if name != "traefik":
                    return True
                # It listens before it has read its routes.
                own.sendall(b"GET / HTTP/1.0\r\n\r\n")
                return b" 404 " not in own.recv(100)

        with background(name, *flags.split()) as process:
            assert eventually(lambda: process.poll() is not None or passes_calls_on())
            assert process.poll() is None
            yield values["own"]
