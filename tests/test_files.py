"""Whatever stops a write, the earlier file stays whole."""

import signal
import stat
from pathlib import Path

import pytest

from onnx2trt_layers import UsageError
from onnx2trt_layers.files import ANY_FILE, Destination, write_atomically, write_files
from tests.support.files import run_python

# Passing the limit on file sizes raises SIGXFSZ, which gives a moment in the middle of the write.
STOPPED_WRITE = """
import os, pathlib, resource, signal, sys
from onnx2trt_layers.files import write_atomically

def stop(*details):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    os.kill(os.getpid(), int(sys.argv[2]))

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGXFSZ, stop)
resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))
write_atomically(pathlib.Path(sys.argv[1]), bytes(2**20))
"""


@pytest.fixture
def engine(tmp_path):
    (tmp_path / "model.engine").write_bytes(b"earlier")
    return tmp_path / "model.engine"


@pytest.mark.parametrize(
    ("sent", "status", "message"),
    [(0, 1, "UsageError: Cannot write"), (signal.SIGINT, -signal.SIGINT, "KeyboardInterrupt")],
    ids=["full disk", "Ctrl-C"],
)
def test_a_stopped_write_leaves_no_trace(engine, sent, status, message):
    result = run_python("-c", STOPPED_WRITE, engine, int(sent))
    assert (result.returncode, message in result.stderr) == (status, True)
    assert {path: path.read_bytes() for path in engine.parent.iterdir()} == {engine: b"earlier"}


@pytest.mark.parametrize(
    ("sent", "left"), [(signal.SIGTERM, []), (signal.SIGHUP, []), (signal.SIGKILL, [2**16])]
)
def test_a_killed_write_keeps_the_earlier_file(engine, sent, left):
    assert run_python("-c", STOPPED_WRITE, engine, int(sent)).returncode == -sent
    assert engine.read_bytes() == b"earlier"
    assert [path.stat().st_size for path in engine.parent.glob(".*.partial")] == left


def test_links_and_permissions_are_kept(engine):
    engine.chmod(0o640)
    link = engine.with_name("current.engine")
    link.symlink_to(engine)
    write_atomically(link, b"later")
    assert (link.is_symlink(), engine.read_bytes()) == (True, b"later")
    assert stat.S_IMODE(engine.stat().st_mode) == 0o640


def test_files_are_put_back_if_a_later_one_cannot_take_its_place(engine, monkeypatch):
    def replace(path, target, real=Path.replace):
        if target.name == "last":
            raise OSError(16, "Device or resource busy")
        return real(path, target)

    monkeypatch.setattr(Path, "replace", replace)
    paths = engine, engine.parent / "new" / "second", engine.with_name("last")
    with pytest.raises(UsageError, match="last': Device or resource busy"):
        write_files({Destination(path, ANY_FILE, makes_folders=True): b"later" for path in paths})
    assert {path: path.read_bytes() for path in engine.parent.iterdir()} == {engine: b"earlier"}
