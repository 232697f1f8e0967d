"""Fills in the template."""

import keyword
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import jinja2

from trtx import TrtxError
from trtx.ext import installed
from trtx_scaffold._source import URL_VARIABLE
from trtx_scaffold._stubs import Stub

_NAME = re.compile(r"(?=.{1,64}$)[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")


def name_after(model: Path) -> str:
    """A package's name, from the model's folder."""
    path = model.resolve()
    words = re.findall(r"[a-z0-9]+", (path if path.is_dir() else path.parent).name.lower()[:50])
    return "-".join([*words, "ops"] if words and words[0][0].isalpha() else ["model", *words, "ops"])


def write_package(parent: Path, name: str, requirements: Sequence[str], stubs: Sequence[Stub] = ()) -> str:
    """Write the folder `name`, all or nothing, and return the type of its first op. With no stubs, that is made up."""
    folder = parent / name
    module = name.lower().replace("-", "_")
    op = stubs[0].type if stubs else f"{module}_op"
    _check(folder, name, module, op)
    if wrong := [text for text in requirements if not text.strip() or not text.isprintable()]:
        raise TrtxError(f"--trtx takes one requirement, such as 'trtx[rtx] @ git+URL', not {wrong[0]!r}.")
    trtx = "\n".join(requirements) or f"trtx[rtx] @ ${{{URL_VARIABLE}}}"
    fields = {"name": name, "module": module, "op": op, "variable": URL_VARIABLE, "trtx": trtx, "stubs": stubs}
    files = _rendered("package", fields) | _rendered("from_model" if stubs else "made_up", fields)
    for stub in stubs:
        own = _rendered("op", {**fields, "stub": stub})
        files |= {path.replace("OP", stub.module): text for path, text in own.items() if text}
    try:
        folder.mkdir()
        try:
            for path, text in files.items():
                file = folder / path.replace("MODULE", module)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text, "utf-8")
        except BaseException:
            shutil.rmtree(folder)
            raise
    except OSError as error:
        raise TrtxError(f"Cannot write {folder}: {error.strerror}.") from error
    return op


def _rendered(part: str, fields: Mapping[str, object]) -> dict[str, str]:
    """The files of one folder of templates, by their paths."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "template" / part),
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters.update(python=repr, shell=shlex.quote)
    names = templates.list_templates(["jinja"])
    return {name.removesuffix(".jinja"): templates.get_template(name).render(fields) for name in names}


def _check(folder: Path, name: str, module: str, op: str) -> None:
    if not _NAME.fullmatch(name):
        raise TrtxError(
            f"{name!r} cannot name a package. Start with a letter, and use up to 64 ASCII letters and digits, "
            "with - or _ between words, as in my-ops. The folder is made in the current one."
        )
    if folder.exists() or folder.is_symlink():
        raise TrtxError(f"{folder} exists already. Choose another name, or move it away.")
    if keyword.iskeyword(module):
        raise TrtxError(f"{module} is a Python keyword, so the package could not be imported. Choose another name.")
    if module in sys.stdlib_module_names or find_spec(module):
        raise TrtxError(f"There is a Python module named {module} already. Choose another name.")
    if owner := installed().package_of.get(op):
        raise TrtxError(f"The package's op would be {op!r}, which {owner} offers already. Choose another name.")
