"""Runs steps (docs/scorecard.md). As a script, it is an exec probe's command.

A step imports what only it needs, as an exec probe pays for each import.
"""

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

CPUS = sorted(os.sched_getaffinity(0))
PAGE = 4096
DATA_PAGES = 16384
# A query for the address of "db", without its first two bytes, which are its id.
DNS_QUERY = b"\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x02db\x00\x00\x01\x00\x01"


def compute(ms: int, stop: "Callable[[], bool]" = bool) -> bool:
    """Returns whether it got to the end."""
    end = time.thread_time() + ms / 1000
    while time.thread_time() < end:
        if stop():
            return False
        sum(range(2000))
    return True


def spin(ms: int) -> None:
    end = time.time() + ms / 1000
    while time.time() < end:
        pass


def is_in_trouble() -> bool:
    return os.path.exists(os.path.join(os.environ["DIR"], "trouble"))


def hand_off(steps: str, ms: int) -> int:
    """Waits for another thread to run the steps, but only for that long."""
    import threading

    worker = threading.Thread(target=run, args=[steps])
    worker.start()
    worker.join(ms / 1000)
    return 503 if worker.is_alive() else 200


def has_hung_up(client: int) -> "Callable[[], bool]":
    import select

    poller = select.poll()
    poller.register(client, select.POLLRDHUP)
    return lambda: bool(poller.poll(0))


def has_passed(ms: int) -> "Callable[[], bool]":
    end = time.monotonic() + ms / 1000
    return lambda: time.monotonic() > end


def hold_gil(ms: int) -> None:
    """One long call into C, during which no other thread of the interpreter runs."""
    sample = 500_000
    start = time.thread_time()
    sum(range(sample))
    sum(range(int(sample * ms / 1000 / (time.thread_time() - start))))


def call() -> None:
    import socket

    host, port = os.environ["PEER"].split(":")
    with socket.socket() as peer:
        peer.connect((host, int(port)))
        peer.sendall(b"GET /work HTTP/1.0\r\n\r\n")
        while peer.recv(4096):
            pass


def resolve(retry_ms: int) -> None:
    import socket

    query = os.urandom(2) + DNS_QUERY
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.connect((os.environ["NAMESERVER"], 53))
        server.settimeout(retry_ms / 1000)
        server.send(query)
        try:
            server.recv(512)
        except TimeoutError:
            server.send(query)
            server.recv(512)


def lock_in_child(ms: int) -> None:
    """The child inherits the lock, and keeps it until it has computed for that long."""
    import fcntl
    import signal

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with open(os.environ["LOCK_FILE"], "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if os.fork() == 0:
            compute(ms)
            os._exit(0)


def poll_lock(every_ms: int, growth: int) -> None:
    import fcntl

    with open(os.environ["LOCK_FILE"], "w") as file:
        while True:
            try:
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(every_ms / 1000)
                every_ms *= growth


def data_path() -> str:
    return os.path.join(os.environ["DIR"], "data")


def write_data() -> None:
    """In synchronous pieces, as dirty pages cannot be reclaimed at a memory limit."""
    with open(data_path(), "wb", buffering=0) as file:
        for _ in range(DATA_PAGES // 512):
            file.write(b"x" * 512 * PAGE)
            os.fdatasync(file)


def touch_pages(count: int) -> None:
    """Goes round the file, so that each page has been reclaimed by the time of its next use."""
    import mmap

    with open(data_path(), "rb") as file:
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            data.madvise(mmap.MADV_RANDOM)
            sum(data[index * 97 % DATA_PAGES * PAGE] for index in range(count))


def run(steps: str, client: int = -1) -> int:
    """Returns the status to reply with. `client` is the descriptor of the request's socket."""
    status = 200
    stop: "Callable[[], bool]" = bool
    clean_up_ms = 0
    for step in steps.split():
        name, _, text = step.partition(":")
        number = int(text or 0)
        if name == "cpu":
            if not compute(number, stop):
                compute(clean_up_ms)
                return 200 if clean_up_ms else 503
        elif name == "cleanup":
            clean_up_ms = number
        elif name == "spin":
            spin(number)
        elif name == "then":
            if not is_in_trouble():
                break
        elif name == "skip":
            if has_hung_up(client)():
                break
        elif name == "handoff":
            return hand_off(steps.partition(step)[2], number)
        elif name == "watch":
            stop = has_hung_up(client)
        elif name == "deadline":
            stop = has_passed(number)
        elif name == "on":
            os.sched_setaffinity(0, [CPUS[number % len(CPUS)]])
        elif name == "gil":
            hold_gil(number)
        elif name in ("sleep", "block"):
            time.sleep(number / 1000)
        elif name == "call":
            call()
        elif name == "resolve":
            resolve(number)
        elif name == "child":
            lock_in_child(number)
        elif name in ("poll", "backoff"):
            poll_lock(number, 2 if name == "backoff" else 1)
        elif name == "log":
            print(("." * 1023 + "\n") * number, end="", flush=True)
        elif name == "pages":
            touch_pages(number)
        elif name == "status":
            status = number
        else:
            raise ValueError(f"unknown step {step}")
    return status


if __name__ == "__main__":
    sys.exit(run(sys.argv[1]) != 200)
