"""Ops that draw random numbers."""

from pathlib import Path

from trtx import Converter, hookimpl
from trtx_random._fills import gaussian_random, randint, uniform_random
from trtx_random._sampling import bernoulli, multinomial


@hookimpl
def trtx_converters() -> list[Converter]:
    return [gaussian_random, uniform_random, randint, bernoulli, multinomial]


@hookimpl
def trtx_cases() -> list[Path]:
    return [Path(__file__).parent / "cases"]
