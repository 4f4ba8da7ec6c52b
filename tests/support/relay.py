"""gRPC servers in the test's own process, which stand in for a server or for a proxy before one."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc

from scripts.local_server import LocalServer

_KINDS = {"Describe": "unary_unary", "Encode": "stream_stream", "Gram": "stream_stream"}


@contextlib.contextmanager
def mock_server(handlers):
    generic = grpc.method_handlers_generic_handler("ketstream.v1.Encoder", handlers)
    mock = grpc.server(ThreadPoolExecutor(8), [generic])
    port = mock.add_insecure_port("127.0.0.1:0")
    mock.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        mock.stop(0).wait()


@contextlib.contextmanager
def relay(intercept):
    """Passes each call on to a real server.

    `intercept(method, request, context)` may abort the call. Otherwise it returns the request to
    pass on, which is serialized, and for Encode and Gram an iterator.
    """

    def handler(name, kind):
        def answer(request, context):
            request = intercept(name, request, context)
            return getattr(channel, kind)(f"/ketstream.v1.Encoder/{name}")(request)

        return getattr(grpc, f"{kind}_rpc_method_handler")(answer)

    with (
        LocalServer("--devices=cpu") as real,
        grpc.insecure_channel(real.tcp) as channel,
        mock_server({name: handler(name, kind) for name, kind in _KINDS.items()}) as address,
    ):
        yield address


@contextlib.contextmanager
def server_that_fails(name, count, code=grpc.StatusCode.CANCELLED, details="CANCELLED"):
    """Ends so many calls of one method with no Ketstream error, as gRPC itself or a proxy does.

    It gives the address, and a list with an item for each call that has yet to fail.
    """
    left = [name] * count

    def intercept(method, request, context):
        if method in left:
            left.pop()
            context.abort(code, details)
        return request

    with relay(intercept) as address:
        yield address, left
