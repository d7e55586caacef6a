"""python -m tools.benchmark race|curve|drafts|stream|towers|embed MODEL... [--llama DIR] [--ik DIR]"""

import argparse
import subprocess
import sys
from pathlib import Path

from .curve import curve_tables, draw_curves, measure_curve
from .drafts import DraftTrial, draft_tables, measure_drafts
from .engines import IK, LLAMA, Peer, Workload
from .race import MEASURES, Race
from .results import GEMLET, Results
from .standings import draw_race, race_tables
from .streaming import Trial, stream


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def named_path(text: str) -> tuple[str, Path]:
    """NAME=PATH, or a path that goes by its last part."""
    name, _, path = ("", "", text) if Path(text).exists() or "=" not in text else text.partition("=")
    found = Path(path).expanduser().absolute()
    if not found.exists():
        raise argparse.ArgumentTypeError(f"{path} does not exist")
    return name or found.name.removesuffix(".gguf"), found


def parse_arguments() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--gemlet", type=Path, default=Path("build/gemlet"), help="the program to time")
    common.add_argument("--threads", type=count, default=2)
    common.add_argument("--rounds", type=count, default=3)

    rivals = argparse.ArgumentParser(add_help=False)
    rivals.add_argument("--llama", type=Path, metavar="DIR", help="the folder of llama.cpp's programs")
    rivals.add_argument("--ik", type=Path, metavar="DIR", help="the folder of ik_llama.cpp's programs")
    rivals.add_argument("--prefill", type=count, default=512, help="tokens of prompt")
    rivals.add_argument("--decode", type=count, default=64, help="tokens to generate")

    kept = argparse.ArgumentParser(add_help=False)
    kept.add_argument("models", type=named_path, nargs="*", metavar="[NAME=]MODEL", help="none, to report only")
    kept.add_argument(
        "--results", type=Path, default=Path("build/benchmark.jsonl"), metavar="FILE", help="where the samples add up"
    )

    charted = argparse.ArgumentParser(add_help=False)
    charted.add_argument("--chart", type=Path, metavar="FILE.svg")

    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description="Prints Markdown tables of speeds.")
    commands = parser.add_subparsers(dest="command", required=True)
    resident = commands.add_parser("race", parents=[kept, charted, common, rivals], help="with the weights in memory")
    resident.add_argument(
        "--peer", type=named_path, action="append", default=[], metavar="NAME=DIR", help="another build of llama.cpp"
    )
    resident.add_argument("--assistant", type=Path, metavar="DIR", help="to simulate drafts for a dense first model")
    resident.add_argument("--measures", nargs="+", choices=MEASURES, default=MEASURES)
    resident.add_argument("--depth", type=count, default=4096, help="tokens in the cache, for the measure `depth`")
    resident.add_argument("--repeats", type=count, default=3, help="of a peer's decoding at depth, on one context")
    curve = commands.add_parser("curve", parents=[kept, charted, common], help="time and memory by a prompt's length")
    curve.add_argument("--lengths", type=count, nargs="+", default=[1600, 4000, 8000, 16000], metavar="TOKENS")
    curve.add_argument("--prefill-chunk", type=count, metavar="TOKENS", help="by default, gemlet's own choice")
    drafts = commands.add_parser("drafts", parents=[kept, common], help="speculative decoding against plain")
    drafts.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    drafts.add_argument("--decode", type=count, default=128, help="tokens to generate")
    drafts.add_argument("--rows", type=count, nargs="*", default=[4, 8], help="of the steps to time")
    drafts.add_argument("--depth", type=count, default=0, help="tokens in the cache before those steps")
    drafts.add_argument("--draft", action="append", default=[], metavar="DRAFTER", help="as gemlet's flag; repeatable")
    drafts.add_argument("--prompt", default="Write a binary search in C.", help="for the drafters to answer")
    limited = commands.add_parser("stream", parents=[charted, common, rivals], help="cold, in cgroups; needs root")
    limited.add_argument("model", type=Path)
    limited.add_argument("--limits", type=float, nargs="+", default=[2, 4, 8], metavar="GIB")
    towers = commands.add_parser("towers", parents=[common], help="the encoders against transformers")
    towers.add_argument("folders", type=Path, nargs="+")
    towers.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="where gemlet runs them")
    embed = commands.add_parser("embed", parents=[common], help="the embedding model against sentence-transformers")
    embed.add_argument("models", type=named_path, nargs="+", metavar="[NAME=]MODEL", help="first, the one as published")
    embed.add_argument("--picture", type=Path, metavar="FILE")
    return parser.parse_args()


def usual_peers(args: argparse.Namespace) -> list[Peer]:
    named = [(LLAMA, args.llama), (IK, args.ik)]
    return [Peer(name, folder.absolute(), is_ik=name == IK) for name, folder in named if folder]


def run_race(args: argparse.Namespace) -> None:
    peers = usual_peers(args) + [Peer(name, folder, is_ik=False) for name, folder in args.peer]
    if len({GEMLET, *(peer.name for peer in peers)}) <= len(peers):
        raise RuntimeError("two engines have the same name; give each --peer its own, as NAME=DIR")
    for peer in peers:  # Before minutes are spent on the others.
        if not (peer.folder / "llama-bench").is_file():
            raise RuntimeError(f"{peer.folder} has no llama-bench; name the `bin` folder of a build of {peer.name}")

    results = Results(args.results)
    work = Workload(args.threads, args.prefill, args.decode, args.depth)
    assistants = {model: args.assistant for _, model in args.models[:1] if args.assistant}
    Race(args.gemlet, peers, work, args.measures, args.repeats, assistants).run(dict(args.models), args.rounds, results)
    print(race_tables(results))
    if args.chart:
        draw_race(results, args.chart)


def run_curve(args: argparse.Namespace) -> None:
    results = Results(args.results)
    for _ in range(args.rounds):
        measure_curve(args.gemlet, dict(args.models), args.threads, args.lengths, args.prefill_chunk, results)
    print(curve_tables(results))
    if args.chart:
        draw_curves(results, args.chart)


def run_drafts(args: argparse.Namespace) -> None:
    results = Results(args.results)
    trial = DraftTrial(args.gemlet, args.device, args.threads, args.decode, args.depth, args.prompt)
    measure_drafts(trial, dict(args.models), args.rows, args.draft, args.rounds, results)
    print(draft_tables(results))


def run_stream(args: argparse.Namespace) -> None:
    work = Workload(args.threads, args.prefill, args.decode, args.prefill)
    print(stream(Trial(args.gemlet, usual_peers(args), args.model, work), args.limits, args.rounds, args.chart))


def run_towers(args: argparse.Namespace) -> None:
    from .towers import race_towers

    probe = args.gemlet.parent / "tests/model/towers/towers_probe"
    print(race_towers(probe, args.folders, args.threads, args.rounds, args.device))


def run_embed(args: argparse.Namespace) -> None:
    from .embeddings import race_embeddings

    print(race_embeddings(args.gemlet, dict(args.models), args.picture, args.threads, args.rounds))


def main() -> None:
    args = parse_arguments()
    commands = {"race": run_race, "curve": run_curve, "drafts": run_drafts, "stream": run_stream, "towers": run_towers}
    commands["embed"] = run_embed
    try:
        commands[args.command](args)
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
