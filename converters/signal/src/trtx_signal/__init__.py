"""Fourier transforms, frames and complex numbers."""

from pathlib import Path

from trtx import Converter, hookimpl
from trtx_signal._complex import as_complex, as_real
from trtx_signal._fourier import fft_c2c, fft_c2r, fft_r2c
from trtx_signal._frames import frame, overlap_add


@hookimpl
def trtx_converters() -> list[Converter]:
    return [fft_r2c, fft_c2r, fft_c2c, frame, overlap_add, as_complex, as_real]


@hookimpl
def trtx_cases() -> list[Path]:
    return [Path(__file__).parent / "cases"]
