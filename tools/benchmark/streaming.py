"""Speed under a memory limit, starting with the model out of the page cache."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from . import machine
from .engines import Peer, Workload, gemlet_stats
from .report import draw_speed_against_memory, speed, table

CONTEXT = 4096
PEER_TOKENS = 12  # At several seconds each.


@dataclass(frozen=True)
class Trial:
    gemlet: Path
    peers: Sequence[Peer]
    model: Path
    work: Workload

    def resident(self) -> dict[str, float]:
        machine.warm(self.model)
        stats = gemlet_stats(self.gemlet, self.model, self.work, "--context", CONTEXT)
        if "expert_slots" in stats:
            raise RuntimeError(f"{self.model} does not fit this machine's memory, so there is no resident speed")
        return {"prefill": stats["prefill_tps"], "decode": stats["decode_tps"]}

    def limited(self, gib: float, resident_decode: float) -> dict[str, float]:
        """gemlet gets no memory flag. The drive is measured on either side of its run."""
        machine.evict(self.model)
        drive = machine.drive_speed(self.model)
        with machine.memory_limit(int(gib * machine.GIB)) as prefix:
            stats = gemlet_stats(self.gemlet, self.model, self.work, "--context", CONTEXT, prefix=prefix)
        drive = (drive + machine.drive_speed(self.model)) / 2

        missed = stats.get("decode_read_bytes", 0) / self.work.decode
        found = {
            "prefill": stats["prefill_tps"],
            "decode": stats["decode_tps"],
            "hits": stats.get("expert_hit_rate", 1),
            "drive": drive,
            "over floor": 1 / stats["decode_tps"] / max(missed / drive, 1 / resident_decode),
            "peak": stats["peak_rss_bytes"],
        }
        for peer in self.peers:
            machine.evict(self.model)
            with machine.memory_limit(int(gib * machine.GIB)) as prefix:
                found[peer.name] = peer.complete(
                    self.model, replace(self.work, decode=PEER_TOKENS), CONTEXT, prefix
                ).decode
        return found


def stream(trial: Trial, limits: Sequence[float], rounds: int, chart: Path | None) -> str:
    results: dict[float | None, list[dict[str, float]]] = defaultdict(list)
    for _ in range(rounds):
        results[None].append(trial.resident())
        for gib in limits:
            results[gib].append(trial.limited(gib, results[None][-1]["decode"]))
            print(gib, results[gib][-1], file=sys.stderr)
    medians = {gib: {key: median(one[key] for one in found) for key in found[0]} for gib, found in results.items()}

    peers = [peer.name for peer in trial.peers]
    header = [
        "Memory",
        f"Prefill {trial.work.prefill}",
        "Decode",
        *peers,
        "Hits",
        "Drive, GB/s",
        "Time / floor",
        "Peak RSS, GiB",
    ]
    rows = [
        [
            f"{gib:g} GiB",
            *(speed(medians[gib][key]) for key in ["prefill", "decode", *peers]),
            f"{medians[gib]['hits']:.0%}",
            f"{medians[gib]['drive'] / 1e9:.2f}",
            f"{medians[gib]['over floor']:.2f}",
            f"{medians[gib]['peak'] / machine.GIB:.2f}",
        ]
        for gib in limits
    ]
    rows.append(
        ["resident", speed(medians[None]["prefill"]), speed(medians[None]["decode"]), *[""] * (len(header) - 3)]
    )
    if chart:
        columns = {"gemlet": "decode"} | {name: name for name in peers}
        decode = {name: {gib: medians[gib][key] for gib in limits} for name, key in columns.items()}
        draw_speed_against_memory(decode, f"Decoding {trial.model.name} under a memory limit", chart)
    return f"{machine.processor_name()}, {trial.work.threads} threads. Medians of {rounds} rounds.\n\n" + table(
        header, rows
    )
