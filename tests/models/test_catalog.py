import onnx
import pytest

from models import downloads
from models.catalog import fetch
from models.examples.upsampler import upsampler
from tests.support.files import EXAMPLE


def test_the_stored_example_is_what_its_script_writes():
    assert onnx.load(EXAMPLE) == upsampler()


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(downloads.FetchError, match="resnet18"):
        fetch("resnet19")


def test_a_download_must_match_its_checksum(tmp_path, monkeypatch):
    served = tmp_path / "Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx"
    served.parent.mkdir(parents=True)
    served.write_bytes(b"something else")
    monkeypatch.setenv("HF_ENDPOINT", tmp_path.as_uri())
    with pytest.raises(downloads.FetchError, match="checksum"):
        downloads.download("minilm.onnx", tmp_path / "minilm.onnx")
    assert not (tmp_path / "minilm.onnx").exists()
