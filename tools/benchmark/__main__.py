"""python -m tools.benchmark race|stream|towers MODEL... [--llama DIR] [--ik DIR]"""

import argparse
import sys
from pathlib import Path

from .engines import Peer, Workload
from .race import race
from .streaming import Trial, stream


def parse_arguments() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--gemlet", type=Path, default=Path("build/gemlet"), help="the program to time")
    common.add_argument("--llama", type=Path, metavar="DIR", help="the folder of llama.cpp's programs")
    common.add_argument("--ik", type=Path, metavar="DIR", help="the folder of ik_llama.cpp's programs")
    common.add_argument("--threads", type=int, default=2)
    common.add_argument("--rounds", type=int, default=3)
    common.add_argument("--prefill", type=int, default=512, help="tokens of prompt")
    common.add_argument("--decode", type=int, default=64, help="tokens to generate")

    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description="Prints a Markdown table of speeds.")
    commands = parser.add_subparsers(dest="command", required=True)
    resident = commands.add_parser("race", parents=[common], help="with the weights in memory")
    resident.add_argument("models", type=Path, nargs="+")
    resident.add_argument("--depth", type=int, default=0, help="tokens in the cache when decoding starts")
    limited = commands.add_parser("stream", parents=[common], help="in memory cgroups, from a cold start; needs root")
    limited.add_argument("model", type=Path)
    limited.add_argument("--limits", type=float, nargs="+", default=[2, 4, 8], metavar="GIB")
    limited.add_argument("--chart", type=Path, metavar="FILE.svg")
    towers = commands.add_parser("towers", parents=[common], help="the encoders against transformers")
    towers.add_argument("folders", type=Path, nargs="+")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    named = [("llama.cpp", args.llama, False), ("ik_llama.cpp", args.ik, True)]
    peers = [Peer(name, folder.absolute(), is_ik) for name, folder, is_ik in named if folder]
    try:
        if args.command == "race":
            work = Workload(args.threads, args.prefill, args.decode, args.depth)
            print(race(args.gemlet, peers, args.models, work, args.rounds))
        elif args.command == "towers":
            from .towers import race_towers

            probe = args.gemlet.parent / "tests/model/towers/towers_probe"
            print(race_towers(probe, args.folders, args.threads, args.rounds))
        else:
            trial = Trial(
                args.gemlet, peers, args.model, Workload(args.threads, args.prefill, args.decode, args.prefill)
            )
            print(stream(trial, args.limits, args.rounds, args.chart))
    except (OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
