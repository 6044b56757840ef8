"""Starts one of `http_servers`, and keeps it busy with clients that each wait for one answer at a time."""

from __future__ import annotations

import asyncio
import json
import os
import re
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

from benchmarks.http_servers import HOST

_TOPICS = ["renew a passport", "bake rye bread at home", "fix a leaking tap", "read a balance sheet", "tune a piano"]
QUERIES = [f"{start} {topic}" for start in ("how to", "what is the quickest way to", "can I") for topic in _TOPICS]
_START_SECONDS = 120
#: torch's idle threads would spin on the cores that the server and its clients need, and slow any server severalfold.
_ENVIRONMENT = os.environ | {"OMP_WAIT_POLICY": "PASSIVE"}


class Measured(NamedTuple):
    requests_a_second: float
    p99_seconds: float
    #: The answer to each of `QUERIES`, as given under load.
    vectors: list[list[float]]


def measure(server: str, model: str, clients: int = 64, seconds: float = 8) -> Measured:
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "benchmarks.http_servers", server, model, str(port)]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=_ENVIRONMENT, process_group=0)
        try:
            asyncio.run(_until_ready(process, port))
            asyncio.run(_load(port, clients, seconds / 4))
            return asyncio.run(_load(port, clients, seconds))
        except Exception as error:
            log.seek(0)
            error.add_note(f"The output of {server}:\n{log.read()[-3000:]}")
            raise
        finally:
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


async def _until_ready(process: subprocess.Popen[bytes], port: int) -> None:
    async with asyncio.timeout(_START_SECONDS):
        while process.poll() is None:
            with suppress(OSError, EOFError):
                await _client(port, 0, 0, [], {})
                return
            await asyncio.sleep(0.2)
    raise RuntimeError("The server has ended before its first answer.")


async def _load(port: int, clients: int, seconds: float) -> Measured:
    latencies: list[float] = []
    answers: dict[int, bytes] = {}
    start = time.perf_counter()
    await asyncio.gather(*(_client(port, first, start + seconds, latencies, answers) for first in range(clients)))
    rate, p99 = len(latencies) / (time.perf_counter() - start), statistics.quantiles(latencies, n=100)[-1]
    return Measured(rate, p99, [json.loads(answers[number])["vector"] for number in range(len(QUERIES))])


async def _client(port: int, number: int, end: float, latencies: list[float], answers: dict[int, bytes]) -> None:
    """It speaks HTTP by hand, since a client library would take as much of the machine as the server does."""
    reader, writer = await asyncio.open_connection(HOST, port)
    try:
        while True:
            number = (number + 1) % len(QUERIES)
            start, body = time.perf_counter(), json.dumps({"text": QUERIES[number]})
            headers = f"Host: {HOST}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
            writer.write(f"POST /predict HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            if not (head.startswith(b"HTTP/1.1 200") and (length := re.search(rb"(?i)content-length: (\d+)", head))):
                raise ConnectionError(head)
            answers[number] = await reader.readexactly(int(length[1]))
            latencies.append(time.perf_counter() - start)
            if time.perf_counter() >= end:
                return
    finally:
        writer.close()
