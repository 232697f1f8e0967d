"""Importing this package makes `engine="trtx"` work in PaddleX and PaddleOCR."""

from trtx_paddlex._versions import require_supported_versions

require_supported_versions()

from trtx_paddlex._engine import register  # noqa: E402  (it imports PaddleX, whose version must be checked first)

register()
