"""Visiting previews. Their names lead to loopback, as in a browser."""

import socket
from urllib.parse import urlsplit

import httpx2
from websockets.sync.client import connect


class _Loopback(httpx2.HTTPTransport):
    def handle_request(self, request):
        there = request.url.copy_with(host="127.0.0.1")
        return super().handle_request(
            httpx2.Request(
                request.method,
                there,
                headers=request.headers,
                stream=request.stream,
                extensions=request.extensions,
            )
        )


def visitor():
    return httpx2.Client(transport=_Loopback(verify=False), timeout=120)


def open_socket(url, **options):
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port))
    return connect(url.replace("http", "ws", 1), sock=connection, **options)
