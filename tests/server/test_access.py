"""TLS, client certificates and tokens, with every client."""

import json
import os
import re
import shutil
import subprocess
import sys

import grpc
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import BIN, LocalServer
from tests.support.clients import LANGUAGES, client_in
from tests.support.process import is_serving, start_up_error
from tests.support.wire import eventually

TOKEN = "0pen-s3same"


def issue(folder, name, authority=None):
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-noenc", "-days", "1", "-subj", f"/CN={name}", "-config", os.devnull]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-addext"]
    if authority:
        command += ["subjectAltName=IP:127.0.0.1", "-CA", "ca.crt", "-CAkey", "ca.key"]
    else:
        command += ["basicConstraints=critical,CA:TRUE"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def renew(link, token):
    """Replaces every file at once, as Kubernetes does, under a new authority."""
    folder = link.with_name(token)
    folder.mkdir()
    issue(folder, "ca")
    for name in ["server", "client"]:
        issue(folder, name, "ca")
    (folder / "tokens").write_text(f"\ufeff# The team's\r\n\r\n {token} \r\nanother\r\n")
    (folder / "link").symlink_to(folder)
    (folder / "link").replace(link)
    return link


@pytest.fixture
def files(tmp_path):
    return renew(tmp_path / "current", TOKEN)


def flags_of(files, mutual=True):
    flags = [f"--tls_cert={files}/server.crt", f"--tls_key={files}/server.key", "--devices=cpu"]
    flags += [f"--token_file={files}/tokens", "--credentials_refresh=1s"]
    return [*flags, f"--tls_client_ca={files}/ca.crt"] if mutual else flags


def options_of(files):
    names = {"ca": "ca.crt", "cert": "client.crt", "key": "client.key", "token": "tokens"}
    return {f"{option}_file": files / name for option, name in names.items()}


def works(address, **options):
    try:
        with ketstream.Client(address, retries=0, **options) as client:
            return client.encode(1, "basis", 1).argmax() == 1
    except (ketstream.Unavailable, ketstream.Unauthenticated):
        return False


@pytest.mark.parametrize(
    ("line", "mutual", "user"),
    [(f"{TOKEN} Ada", True, "Ada"), (TOKEN, True, "client"), (TOKEN, False, "token-1")],
)
@pytest.mark.parametrize("language", LANGUAGES)
def test_user_is_named_by_token_or_certificate(files, language, line, mutual, user):
    (files / "tokens").write_text(line)
    with (
        LocalServer(*flags_of(files, mutual)) as server,
        client_in(language, server.tcp, **options_of(files)) as client,
    ):
        client.encode()
        assert server.metric("busy_seconds_total", user=user) > 0


def test_each_credential_is_needed(files, tmp_path):
    stranger, options = renew(tmp_path / "stranger", "other"), options_of(files)
    with LocalServer(*flags_of(files)) as server:
        assert works(server.tcp, **options)
        for names in [["ca_file"], ["cert_file", "key_file"], ["token_file"]]:
            assert not works(server.tcp, **options | dict.fromkeys(names)), names
            assert not works(server.tcp, **options | {n: options_of(stranger)[n] for n in names})
        assert not works(server.tcp, token=TOKEN)
        assert not works(server.tcp.replace("127.0.0.1", "localhost"), **options)
        # A Unix socket has no TLS.
        assert works(server.unix, token=TOKEN)
        assert works(server.unix, **options)
        assert not works(server.unix)
    with LocalServer(*flags_of(files, mutual=False)) as server:
        assert works(server.tcp, ca_file=files / "ca.crt", token="another")


@pytest.mark.parametrize("header", [None, "Bearer", f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}"])
def test_every_call_but_health_needs_the_token(files, header):
    methods = pb.DESCRIPTOR.services_by_name["Encoder"].methods
    with LocalServer("--devices=cpu", f"--token_file={files}/tokens") as server:
        with grpc.insecure_channel(server.tcp) as channel:
            for method in methods:
                call = channel.unary_stream(f"/ketstream.v1.Encoder/{method.name}")
                with pytest.raises(grpc.RpcError) as failed:
                    next(call(b"", metadata=header and [("authorization", header)]))
                assert failed.value.code() == grpc.StatusCode.UNAUTHENTICATED, method.name
        assert server.metric("errors_total", cause="unauthenticated") == len(methods)
        assert is_serving(server.tcp)


def test_command_and_benchmark_take_credentials(files):
    words = [f"--{name}={path}" for name, path in options_of(files).items()]
    dashed = [re.sub("_(?=file=)", "-", word) for word in words]
    with LocalServer(*flags_of(files)) as server:
        for command, credentials in [
            ([sys.executable, "-m", "ketstream", "info"], dashed),
            ([BIN / "ketstream-bench", "--batches=3", "--warmup=1"], words),
        ]:
            command = [*command, f"--server={server.tcp}"]
            subprocess.run([*command, *credentials], check=True, capture_output=True)
            refused = subprocess.run([*command, *credentials[:3]], capture_output=True, text=True)
            assert (refused.returncode, "needs a bearer token" in refused.stderr) == (1, True)


@pytest.mark.parametrize("language", LANGUAGES)
def test_certificates_and_tokens_renew_without_a_restart(files, language):
    old = options_of(files.resolve())
    with (
        LocalServer(*flags_of(files), "--max_connection_age=300ms") as server,
        client_in(language, server.tcp, **options_of(files)) as client,
    ):
        client.take(100)
        new = options_of(renew(files, "n3w-token").resolve())
        assert eventually(lambda: works(server.tcp, **new))
        assert not works(server.tcp, **old | {"token_file": new["token_file"]})
        assert not works(server.tcp, **new | {"token_file": old["token_file"]})
        client.take(200)

        (files / "tokens").unlink()
        assert eventually(
            lambda: works(server.unix, token="n3w-token") and "keeping" in server.log()
        )


DAMAGE = {
    "emptied": lambda text: b"",
    "half written": lambda text: text[: len(text) // 2],
    "with half of another": lambda text: text + text[: len(text) // 2],
    "garbage": lambda text: bytes(range(256)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_server_keeps_its_last_good_files_and_says_so(files, damage):
    shutil.copytree(files, good := files.with_name("good"))
    names = ["ca.crt", "server.crt", "server.key"][: 2 if "another" in damage else 3]
    names += ["tokens"] if damage in ("emptied", "garbage") else []
    with LocalServer(*flags_of(files)) as server:
        for name in names:
            (files / name).write_bytes(DAMAGE[damage]((good / name).read_bytes()))

            def is_logged(name=name):
                assert works(server.tcp, **options_of(good))
                return re.search(rf"keeping the earlier \w+: \S+/{name}", server.log())

            assert eventually(is_logged)
            assert works(server.tcp, **options_of(good))
            shutil.copy(good / name, files)


def test_token_file_of_comments_alone_revokes_every_token_aloud(files):
    with LocalServer(*flags_of(files)) as server:
        (files / "tokens").write_text(f"# {TOKEN}\n")
        assert eventually(lambda: not works(server.unix, token=TOKEN))
        assert eventually(lambda: "refusing every call" in server.log())


@pytest.mark.parametrize("name", ["client.crt", "client.key", "ca.crt"])
def test_cpp_client_keeps_its_last_good_files(files, name, capfd):
    shutil.copytree(files, own := files.with_name("own"))
    with (
        LocalServer(*flags_of(files), "--max_connection_age=100ms") as server,
        client_in("c++", server.tcp, **options_of(own)) as client,
    ):
        client.encode()
        (own / name).write_bytes(b"")

        def is_logged():
            client.encode()
            return "keeping the earlier certificates" in capfd.readouterr().err

        assert eventually(is_logged)
        calls = server.metric("calls_total")
        assert eventually(lambda: client.encode() or server.metric("calls_total") > calls + 2)


def test_tls_trusts_the_systems_authorities(files, monkeypatch):
    monkeypatch.delenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", raising=False)
    with LocalServer(*flags_of(files, mutual=False)) as server:
        assert not works(server.tcp, tls=True, token=TOKEN)
        # This is how OpenSSL is told of a system's own.
        monkeypatch.setenv("SSL_CERT_FILE", str(files / "ca.crt"))
        assert works(server.tcp, tls=True, token=TOKEN)


def test_health_has_a_plain_port_beside_tls(files):
    with LocalServer(*flags_of(files), "--health_listen=127.0.0.1:0") as server:
        address = re.findall(r"health on (\S+)", server.log())[0]
        assert subprocess.run([BIN / "ketstream-health", address]).returncode == 0
        assert subprocess.run([BIN / "ketstream-health", server.tcp]).returncode == 1
        with pytest.raises(ketstream.Error):
            ketstream.Client(address, token=TOKEN).describe()


def test_no_secret_reaches_the_log_and_json_lines_stay_whole(files, device):
    flags = [f"--token_file={files}/tokens", "--log_level=debug", "--log_format=json"]
    with LocalServer(f"--devices={device}", *flags) as server:
        assert not works(server.tcp, token="wrong-secret")
        with ketstream.Client(server.unix, token=TOKEN) as client:
            client.encode(1, "basis", 1, device="cpu" if device == "cpu" else "cuda")
            with pytest.raises(ketstream.InvalidInput):
                client.encode(1, 'a"\n{"level":"forged"}', 1)
            assert TOKEN not in repr(client) + repr(client._settings)
        server.process.terminate()
        server.process.wait()
        lines = [json.loads(line) for line in server.log().splitlines()]
    assert {tuple(line) for line in lines} == {("time", "level", "message")}
    assert [line["level"] for line in lines if "forged" in line["message"]] == ["info"]
    text = re.sub(r"/\S+", "", " ".join(line["message"] for line in lines))
    assert not re.search(rf"{TOKEN}|wrong-secret|[0-9a-f]{{32}}", text)


def test_listening_beyond_loopback_needs_credentials_or_a_flag(files):
    for address in ["0.0.0.0:0", "[::]:0", ":0", "127.example.test:0"]:
        assert "--allow_anonymous" in start_up_error(f"--listen=127.0.0.1:0,{address}")
    # No host has this address, so these get past the check without opening a port.
    elsewhere = ["--listen=192.0.2.1:0", "--devices=cpu"]
    tls = flags_of(files)[:2]
    assert "--allow_anonymous" in start_up_error(*elsewhere, *tls)
    for flags in [
        ["--allow_anonymous"],
        [f"--token_file={files}/tokens"],
        [*tls, flags_of(files)[-1]],
    ]:
        assert "can't listen" in start_up_error(*elsewhere, *flags)


def test_bad_files_are_named(files):
    (files / "empty").write_text("# Nobody\n")
    (files / "words").write_text("fine\nsecret\x01 words\n")
    for flags, text in [
        ("tls_cert=server.crt", "go together"),
        ("tls_client_ca=ca.crt", "needs --tls_cert"),
        ("tls_cert=absent tls_key=server.key", "absent: No such file"),
        ("tls_cert=tokens tls_key=server.key", "tokens holds no usable PEM certificate"),
        ("tls_cert=server.crt tls_key=client.key", "client.key is not the unencrypted PEM key"),
        ("token_file=absent", "absent: No such file"),
        ("token_file=empty", "holds no token"),
        ("token_file=words", "line 2: a token is one word"),
    ]:
        error = start_up_error(*[f"--{each.replace('=', f'={files}/')}" for each in flags.split()])
        assert text in error
        assert "secret" not in error
    for options, text in [
        ({"ca_file": files / "absent"}, "can't read"),
        ({"ca_file": files / "tokens"}, "not a PEM file"),
        ({"cert_file": files / "client.crt"}, "its key file"),
        ({"token": "a\r\nb: c"}, "one word"),
    ]:
        with (
            LocalServer("--devices=cpu") as server,
            pytest.raises(ketstream.InvalidInput, match=text),
        ):
            ketstream.Client(server.tcp, **options).describe()
