"""Sets the time of `tacos run` beside the simulated one, on the shaped fabrics of fabrics.py. It needs iproute2."""

import argparse
import json
import os
import pathlib
import shlex
import tempfile

from fabrics import FABRICS, confine, on_all_hosts, shell, wired


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tacos", type=os.path.abspath)
    parser.add_argument("--fabrics", nargs="+", choices=FABRICS, default=list(FABRICS))
    parser.add_argument("--collectives", nargs="+", default=["all-reduce"])
    parser.add_argument("--sizes", nargs="+", default=["16MiB"])
    parser.add_argument("--cables", action="store_true", help="take the topology from the cables, not from a probe")
    parser.add_argument("--engine", help="as for `tacos synth`")
    arguments = parser.parse_args()
    confine()
    print("| Fabric | Collective | Size | Simulated, s | Measured, s | Ratio |\n|---|---|--:|--:|--:|--:|")
    for fabric in (FABRICS[each] for each in arguments.fabrics):
        with wired(fabric), tempfile.TemporaryDirectory() as folder:
            topology, schedule = f"{folder}/fabric.toml", f"{folder}/schedule.json"
            if arguments.cables:
                pathlib.Path(topology).write_text(fabric.topology())
            else:
                on_all_hosts(fabric, arguments.tacos, "probe", "-q", "-o", topology)
            for kind, size in ((kind, size) for kind in arguments.collectives for size in arguments.sizes):
                flags = [
                    "--size",
                    size,
                    "-q",
                    "-o",
                    schedule,
                    *(["--engine", arguments.engine] if arguments.engine else []),
                ]
                shell(shlex.join([arguments.tacos, "synth", topology, kind, *flags]))
                run = json.loads(on_all_hosts(fabric, arguments.tacos, "run", schedule, "-q", "--format=json"))
                simulated, measured = run["simulated_time_us"] / 1e6, run["time_us"] / 1e6
                figures = f"{simulated:.3f} | {measured:.3f} | {measured / simulated:.2f}"
                print(f"| {fabric.label} | {kind} | {size} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
