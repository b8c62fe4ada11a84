"""Runs steps (docs/scorecard.md). As a script, it is an exec probe's command."""

import os
import sys
import time


def compute(ms: int) -> None:
    end = time.thread_time() + ms / 1000
    while time.thread_time() < end:
        sum(range(2000))


def hold_gil(ms: int) -> None:
    """One long call into C, during which no other thread of the interpreter runs."""
    sample = 500_000
    start = time.thread_time()
    sum(range(sample))
    sum(range(int(sample * ms / 1000 / (time.thread_time() - start))))


def call() -> None:
    import socket  # Only here, as an exec probe pays for each import.

    host, port = os.environ["PEER"].split(":")
    with socket.socket() as peer:
        peer.connect((host, int(port)))
        peer.sendall(b"GET /work HTTP/1.0\r\n\r\n")
        while peer.recv(4096):
            pass


def run(steps: str) -> int:
    """Returns the status to reply with."""
    status = 200
    for step in steps.split():
        name, _, number = step.partition(":")
        if name == "cpu":
            compute(int(number))
        elif name == "gil":
            hold_gil(int(number))
        elif name in ("sleep", "block"):
            time.sleep(int(number) / 1000)
        elif name == "call":
            call()
        elif name == "status":
            status = int(number)
        else:
            raise ValueError(f"unknown step {step}")
    return status


if __name__ == "__main__":
    sys.exit(run(sys.argv[1]) != 200)
