"""The long run: `python -m tests.fuzz TARGET` fuzzes one target with atheris."""

import argparse
import hashlib
import importlib
import sys
import traceback
from pathlib import Path
from random import Random

from tests.fuzz.cases import unpacked
from tests.fuzz.mutation import Mutator
from tests.fuzz.targets import NAMES

LIMITS = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=65536", "-cross_over=0"]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("target", choices=NAMES)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--keep", type=Path, default=Path(".fuzz"), help="the corpus and finds")
    parser.add_argument("--replay", type=Path, help="run one find, to see its traceback")
    options = parser.parse_args()
    sys.addaudithook(stay_offline)
    name = f"tests.fuzz.targets.{options.target}"
    if options.replay:
        with importlib.import_module(name).opened() as (_, check):
            check(unpacked(options.replay.read_bytes()))
    else:
        fuzz(name, options.keep / options.target, options.seconds)


def stay_offline(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo"), "A target went to the network"


def fuzz(name, folder, seconds):
    import atheris

    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    # Left open: depute imports much of itself late, and libFuzzer ends the process.
    with (
        atheris.instrument_imports(include=["depute", "http_sf"]),
        importlib.import_module(name).opened() as (seeds, check),
    ):
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed.packed())
        mutator = Mutator(seeds)

        def mutate(data, most, seed):
            random = Random(seed)
            # Most of a corpus is soon refused, so the seeds keep a share.
            parent = unpacked(data) if data and random.random() < 0.7 else random.choice(seeds)
            child = mutator.mutated(parent, random).packed()
            return child if len(child) <= most else parent.packed()

        def run(data):
            try:
                if data:
                    check(unpacked(data))
            except Exception as error:
                record(error, data, folder)

        flags = [f"-max_total_time={seconds}", f"-artifact_prefix={folder}/", *LIMITS]
        atheris.Setup(
            [sys.argv[0], str(corpus), "-print_final_stats=1", *flags],
            run,
            custom_mutator=mutate,
        )
        atheris.Fuzz()


def record(error, data, folder):
    """Keep the first input that fails at each place, and go on."""
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if "site-packages" not in frame.filename][-1]
    place = f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}"
    path = folder / f"find-{hashlib.sha256(place.encode()).hexdigest()[:8]}"
    if not path.exists():
        path.write_bytes(data)
        print(f"FIND {path}: {place}: {ascii(str(error))[:200]}", flush=True)


main()
