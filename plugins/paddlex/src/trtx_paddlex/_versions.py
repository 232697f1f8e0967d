"""The engine reaches two private names of PaddleX and PaddleOCR, so it keeps to the releases that it is tested with."""

from importlib import metadata

from trtx import TrtxError

SERIES = "3.7"
_REMEDY = f'Run: pip install "paddlex=={SERIES}.*" "paddleocr=={SERIES}.*"'


class UnsupportedVersion(TrtxError, ImportError):
    """It is an ImportError too, for programs that go on without trtx."""


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def require_supported_versions() -> None:
    """PaddleX is needed. PaddleOCR may be absent."""
    for name in ("PaddleOCR", "PaddleX"):
        version = installed_version(name.lower())
        if version and not f"{version}.".startswith(f"{SERIES}."):
            raise UnsupportedVersion(f"trtx_paddlex supports {name} {SERIES}, but {version} is installed. {_REMEDY}")
    if not installed_version("paddlex"):
        raise UnsupportedVersion(f"trtx_paddlex needs PaddleX {SERIES}, which is not installed. {_REMEDY}")
