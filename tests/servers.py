"""Servers on loopback that tests and benchmarks start for themselves."""

import json
import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager


class S3:
    """moto's S3 server, behind a hook that can delay or answer requests."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.requests, self.hook = [], lambda method, path: None
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            # These would go before it, if the developer has set them.
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ENDPOINT": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "dummy-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_SESSION_TOKEN": "dummy-token",
        }

    def _serve(self, environ, respond):
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        self.requests.append((method, path, environ.get("HTTP_RANGE")))
        if status := self.hook(method, path):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            respond(status, [])
            # S3 quotes the request in some of its errors.
            return [f"<Error><Code>Trouble</Code>{environ.get('HTTP_X_AMZ_SECURITY_TOKEN')}</Error>".encode()]
        return self._moto(environ, respond)

    def client(self):
        import boto3

        keys = {"aws_access_key_id": "dummy-id", "aws_secret_access_key": "dummy-secret"}
        return boto3.client("s3", endpoint_url=self.endpoint, region_name="us-east-1", **keys)

    def close(self):
        self._server.shutdown()


@contextmanager
def dask_cluster(folder, workers):
    """The address of a real scheduler, and its workers' processes."""
    dask, file = [sys.executable, "-m", "dask"], folder / "scheduler.json"
    common = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        file,
    ]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder, "env": os.environ}
    processes = [subprocess.Popen([*dask, "scheduler", "--port", "0", *common], **quiet)]
    worker = [*dask, "worker", "--nthreads", "1", "--no-nanny", "--local-directory", folder, *common]
    processes += [subprocess.Popen(worker, **quiet) for _ in range(workers)]
    try:
        import distributed

        deadline = time.monotonic() + 60
        while not (file.exists() and file.read_text().rstrip().endswith("}")) and time.monotonic() < deadline:
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()
