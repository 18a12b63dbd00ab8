"""Starts the Triton server that NVIDIA's `nvidia-pytriton` package holds, on loopback only."""

import importlib.util
import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from onnx2trt_layers.network import Array

_START_SECONDS = 300


def missing_triton() -> str | None:
    names = ("pytriton", "tritonclient", "geventhttpclient", "rapidjson")
    missing = [name for name in names if importlib.util.find_spec(name) is None]
    return (
        f"{', '.join(missing)} cannot be imported. `make test` installs them" if missing else None
    )


@contextmanager
def running_server(repository: Path, log: Path) -> Iterator[str]:
    """Gives the address once Triton has tried to load every model, whether it could or not."""
    spec = importlib.util.find_spec("pytriton")  # Importing it would need NumPy 1.
    assert spec is not None
    home = Path(str(spec.origin)).with_name("tritonserver")
    libraries = home.parents[1] / "nvidia_pytriton.libs", sysconfig.get_config_var("LIBDIR")
    environment = os.environ | {
        "PATH": _joined(Path(sys.executable).parent, os.environ.get("PATH")),
        "LD_LIBRARY_PATH": _joined(*libraries, os.environ.get("LD_LIBRARY_PATH")),
    }
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    with tempfile.TemporaryDirectory() as backends, log.open("wb") as output:
        (python := Path(backends, "python")).mkdir()
        stubs = home / "python_backend_stubs" / sysconfig.get_python_version()
        for name, path in {
            p.name: p for p in (*home.glob("backends/python/*.*"), *stubs.iterdir())
        }.items():
            (python / name).symlink_to(path)
        words = [
            *(f"{home}/bin/tritonserver", f"--model-repository={repository}"),
            *(f"--backend-directory={backends}", f"--http-address={host}", f"--http-port={port}"),
            *("--allow-grpc=false", "--allow-metrics=false", "--exit-on-error=false"),
        ]
        with subprocess.Popen(words, env=environment, stdout=output, stderr=output) as server:
            try:
                deadline = time.monotonic() + _START_SECONDS
                while b"Started HTTPService" not in log.read_bytes():
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"Triton did not start:\n{log.read_text()}")
                    time.sleep(0.05)
                yield f"{host}:{port}"
            finally:
                server.terminate()
                with suppress(subprocess.TimeoutExpired):
                    server.wait(40)
                server.kill()


def _joined(*folders: object) -> str:
    return os.pathsep.join(str(folder) for folder in folders if folder)


def client_of(address: str) -> closing[Any]:
    """The server waits for its connections to close before it stops."""
    from tritonclient.http import InferenceServerClient

    return closing(InferenceServerClient(address, network_timeout=_START_SECONDS))


def infer(client: Any, model: str, feeds: Mapping[str, Array]) -> dict[str, Array]:
    from tritonclient.http import InferInput
    from tritonclient.utils import np_to_triton_dtype

    inputs = [
        InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in feeds.items()
    ]
    answer = client.infer(model, inputs)
    names = (each["name"] for each in answer.get_response()["outputs"])
    return {name: answer.as_numpy(name) for name in names}
