"""Ops that have no converter, written as a few that do. An installed converter always wins.

Each is a function of `Value`s whose signature is the op's schema, as a reference's is.
"""

from trtx_paddle._expansions import formulas, fused, paddle3

EXPANSIONS = {expansion.op: expansion for module in (formulas, fused, paddle3) for expansion in module.EXPANSIONS}
