"""Measures trtx and the peer on this GPU, from what prepare.py wrote, and writes JSON as it goes."""

import argparse
import json
import os
import shutil
from pathlib import Path

from isolation import Figures, isolated
from models import use_caches
from results import Results
from schedule import ROWS, Options, Schedule
from workloads import BY_NAME, COLD, built, ours

from trtx.ext import open_device, tensorrt_version


def describe() -> Figures:
    return {"device": open_device("cuda").description, "tensorrt": tensorrt_version(), "cores": os.cpu_count()}


def parse_arguments() -> argparse.Namespace:
    cores = os.cpu_count() or 1
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The rows: {', '.join(ROWS)}.")
    parser.add_argument("only", nargs="*", help="measure only the rows with one of these texts in their name")
    parser.add_argument("--skip", action="append", default=[], help="leave out the rows with this text in their name")
    parser.add_argument(
        "--cold", nargs="*", default=COLD, choices=BY_NAME, metavar="ROW", help="time these cold starts"
    )
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="time trtx alone")
    parser.add_argument("--resume", action="store_true", help="keep the last run's builds and rows, and add the rest")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--jobs", type=int, default=cores, help="peers and references that are made at once")
    parser.add_argument("--builds", type=int, default=max(cores // 2, 1), help="trtx's builds that run at once")
    parser.add_argument("--patience", type=float, default=600, help="the seconds after which a process is given up")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("results.json"))
    arguments = parser.parse_args()
    if unknown := [text for text in (*arguments.only, *arguments.skip) if not any(text in row for row in ROWS)]:
        parser.error(f"no row has {unknown[0]!r} in its name")
    return arguments


def clear_builds(work: Path, machine: Figures, *, resume: bool) -> None:
    """The peers and the references serve again on the same kind of machine. trtx may have changed since."""
    stamp = built(work, "machine.json")
    if not stamp.exists() or json.loads(stamp.read_text("utf-8")) != machine:
        shutil.rmtree(stamp.parent)
    elif not resume:
        shutil.rmtree(ours(work), ignore_errors=True)
    built(work, stamp.name).write_text(json.dumps(machine), "utf-8")


def main() -> None:
    arguments = parse_arguments()
    work, output = arguments.work.absolute(), arguments.output
    rows = [row for row in ROWS if any(text in row for text in arguments.only or [""])]
    rows = [row for row in rows if not any(text in row for text in arguments.skip)]

    use_caches(ours(work))
    os.environ.update(TRTX_DEVICE="cuda", TRTX_CACHE_SIZE="32GiB")
    os.environ["OPENBLAS_NUM_THREADS"] = "2"  # many references are computed at once, and idle threads spin
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # on both sides: a plan loads only under the value that it was built with
    if "failed" in (machine := isolated(describe)):
        raise SystemExit(machine["failed"])
    clear_builds(work, machine, resume=arguments.resume)
    results = Results(output, machine, kept=[row for row in ROWS if arguments.resume or row not in rows])
    for row in rows:
        results.retry(row)
    shared = {name: getattr(arguments, name) for name in ("cold", "peers", "jobs", "builds", "patience")}
    Schedule(Options(work, output.parent, rows, **shared), results)()
    if failed := [row for row in rows if not results.is_sound(row)]:
        raise SystemExit(f"These rows failed: {', '.join(failed)}. See {output}.")


if __name__ == "__main__":
    main()
