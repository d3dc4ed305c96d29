"""Run depthsal's commands and its server in subprocesses, and measure them. POSIX only."""

import http.client
import os
import re
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import psutil

DEPTHSAL_COMMAND = [sys.executable, "-m", "depthsal"]


def wait_for_usage(process):
    """Wait for `process`, and return its exit status, CPU seconds and peak memory in MB."""
    _, status, usage = os.wait4(process.pid, 0)
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return status, usage.ru_utime + usage.ru_stime, megabytes


def measure_command(*command):
    """Run `command`, and return its CPU seconds and peak memory in MB. Exit if it fails."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*map(str, command)], stdout=log, stderr=log)
        status, *usage = wait_for_usage(process)
        if status:
            log.seek(0)
            sys.exit(log.read())
    return usage


@contextmanager
def run_server(model):
    """Run `depthsal serve` with `model`, and yield the process and its port."""
    arguments = ["serve", "--port", "0", "--model", model]
    server = psutil.Popen([*DEPTHSAL_COMMAND, *arguments], stderr=subprocess.PIPE, text=True)
    try:
        matches = (re.search(r"http://127.0.0.1:(\d+)", line) for line in islice(server.stderr, 50))
        yield server, int(next(filter(None, matches))[1])
    finally:
        if server.is_running():
            server.terminate()
        server.communicate(timeout=60)


def post_predict(port, **fields):
    """POST `fields` to /v1/predict, with paths as files. Return the body, or None on failure."""
    boundary = "4d1f0c7e9b2a48c6a35e"
    part_header = '--{}\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n'
    body = b"".join(
        part_header.format(boundary, name, f'; filename="{value.name}"').encode()
        + value.read_bytes()
        + b"\r\n"
        if isinstance(value, Path)
        else f"{part_header.format(boundary, name, '')}{value}\r\n".encode()
        for name, value in fields.items()
    )
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("POST", "/v1/predict", body + f"--{boundary}--\r\n".encode(), headers)
        response = connection.getresponse()
        return response.read() if response.status == 200 else None
