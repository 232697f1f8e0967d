"""What happens with no PaddleX, or with a release that is not supported."""

import importlib
import sys
from importlib import metadata

import pytest

from trtx import TrtxError


@pytest.mark.parametrize(
    ("versions", "why"),
    [
        ({}, "needs PaddleX 3.7, which is not installed"),
        ({"paddlex": "3.6.1"}, "supports PaddleX 3.7, but 3.6.1 is installed"),
        ({"paddlex": "3.70.0"}, "but 3.70.0 is installed"),
        ({"paddlex": "3.7.2", "paddleocr": "2.10.0"}, "supports PaddleOCR 3.7, but 2.10.0 is installed"),
    ],
)
def test_the_import_names_the_release_that_it_needs(monkeypatch, versions, why):
    def version(name):
        if name not in versions:
            raise metadata.PackageNotFoundError(name)
        return versions[name]

    monkeypatch.setattr(metadata, "version", version)
    monkeypatch.delitem(sys.modules, "trtx_paddlex", raising=False)
    with pytest.raises(ImportError, match=f"{why}.*pip install") as raised:
        importlib.import_module("trtx_paddlex")
    assert isinstance(raised.value, TrtxError)
