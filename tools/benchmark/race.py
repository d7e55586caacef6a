"""Speed with the weights in memory."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from . import machine
from .engines import Peer, Speed, Workload, gemlet_stats
from .report import speed, table


def race(gemlet: Path, peers: Sequence[Peer], models: Sequence[Path], work: Workload, rounds: int) -> str:
    """The engines take turns within each round, since a machine's speed drifts. Peers run only GGUF files."""
    speeds: dict[tuple[str, str], list[Speed]] = defaultdict(list)
    memory_speeds = []
    for _ in range(rounds):
        memory_speeds.append(machine.memory_speed(work.threads))
        for model in models:
            machine.warm(model)
            stats = gemlet_stats(gemlet, model, work)
            speeds[model.name, "gemlet"].append(Speed(stats["prefill_tps"], stats["decode_tps"]))
            for peer in peers if model.suffix == ".gguf" else []:
                machine.warm(model)
                speeds[model.name, peer.name].append(peer.bench(model, work))
        print({key: found[-1] for key, found in speeds.items()}, file=sys.stderr)

    rows = []
    for (name, engine), found in speeds.items():
        cells = [f"{name}, {engine}"]
        for phase in ["prefill", "decode"]:
            theirs = [getattr(one, phase) for one in found]
            ours = [getattr(one, phase) for one in speeds[name, "gemlet"]]
            has_ratio = engine != "gemlet" and all(theirs)
            ratio = f"{median(a / b for a, b in zip(ours, theirs, strict=True)):.2f}x" if has_ratio else ""
            cells += [speed(median(theirs)), ratio]
        rows.append(cells)
    return (
        f"{machine.processor_name()}, {work.threads} threads, memory read {median(memory_speeds) / 1e9:.1f} GB/s. "
        f"Medians of {rounds} rounds.\n\n"
    ) + table(
        ["Tokens/s", f"Prefill {work.prefill}", "Our lead", f"Decode {work.decode} after {work.depth}", "Our lead"],
        rows,
    )
