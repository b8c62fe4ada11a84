"""A Python server that runs the steps in its environment (docs/scorecard.md)."""

import asyncio
import contextlib
import os
import socket
import socketserver
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler

import steps

ADDRESS = ("0.0.0.0", int(os.environ["PORT"]))
REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def steps_for(path: str) -> str:
    if path == "/ping":
        return ""
    if path == "/moved":
        return "status:302"
    return os.environ["WORK" if path == "/work" else "HEALTH"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status = steps.run(steps_for(self.path), self.connection.fileno())
        self.send_response(status)
        if status == 302:
            self.send_header("Location", "/healthz")
        self.send_header("Content-Length", "2")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"ok")

    def handle(self) -> None:
        # The prober has often gone by the time of the reply.
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass


def serve_blocking(kind: type[socketserver.TCPServer]) -> None:
    kind.request_queue_size = int(os.environ["BACKLOG"])
    server = kind(ADDRESS, Handler)
    if pem := os.environ.get("PEM"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
        server.socket = context.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
    print("ready", flush=True)
    server.serve_forever()


async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
        while True:
            request = (await reader.readuntil(b"\r\n\r\n")).decode()
            for step in steps_for(request.split()[1]).split():
                if step.startswith("sleep:"):
                    await asyncio.sleep(int(step.partition(":")[2]) / 1000)
                else:
                    steps.run(step)
            writer.write(REPLY)
            await writer.drain()


async def serve_asyncio() -> None:
    server = await asyncio.start_server(handle, *ADDRESS)
    print("ready", flush=True)
    while job := os.environ["JOB"]:
        if steps.is_in_trouble():
            steps.run(job)
        await asyncio.sleep(0 if steps.is_in_trouble() else 0.2)
    await server.serve_forever()


def serve_tasks() -> None:
    """Runs the job, and between its rounds takes requests and answers those whose sleep is over."""
    listener = socket.create_server(ADDRESS)
    listener.setblocking(False)
    print("ready", flush=True)
    due: dict[socket.socket, float] = {}
    while True:
        steps.run(os.environ["JOB"] if steps.is_in_trouble() else "sleep:20")
        with contextlib.suppress(BlockingIOError):
            client, _ = listener.accept()
            sleep = steps_for(client.recv(4096).decode().split()[1])
            due[client] = time.monotonic() + int(sleep.partition(":")[2] or 0) / 1000
        for client in [one for one, at in due.items() if at <= time.monotonic()]:
            with client, contextlib.suppress(OSError):
                del due[client]
                client.sendall(REPLY)


def exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    threading.Thread(target=exit_with_parent, daemon=True).start()
    if "pages:" in os.environ["HEALTH"]:
        steps.write_data()
    steps.run(os.environ["STARTUP"])
    model = os.environ["MODEL"]
    if model == "loop":
        asyncio.run(serve_asyncio())
    elif model == "tasks":
        serve_tasks()
    elif model == "threads":
        serve_blocking(socketserver.ThreadingTCPServer)
    else:
        serve_blocking(socketserver.TCPServer)


if __name__ == "__main__":
    main()
