"""Speed with the weights in memory. The engines take turns within each round, since a machine's speed drifts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import machine
from .drafts import simulated_speed
from .engines import Peer, Workload, describe_machine, gemlet_stats
from .results import GEMLET, Results, Round

MEASURES = ["prefill", "decode", "depth"]

# Recorded beside the speeds, in billions a second: of operations for a prompt, and of bytes for decoding.
REACHED, LIMIT = "(reached)", "(limit)"
DENSE = "(dense)"  # What a prompt's matmuls of quantised weights reach, without those of experts.

# An untimed prompt before decoding, which reaches nearly every expert. In a virtual machine the first touch of a page
# that came from the disk is slow. The peers have touched theirs by then too, as they repack their weights on loading.
WARMING_TOKENS = 64

# The peers decode plainly here. gemlet writes more tokens, as its luck with the drafts varies.
SIMULATED, SIMULATED_LENGTHS = "Decode with simulated drafts", 8


@dataclass(frozen=True)
class Race:
    gemlet: Path
    peers: Sequence[Peer]
    work: Workload
    measures: Sequence[str]
    repeats: int  # Times `work.decode` tokens for each context of `work.depth` that a peer builds.
    assistants: Mapping[Path, Path]  # By model, for those that are also timed with simulated drafts.

    def run(self, models: Mapping[str, Path], rounds: int, results: Results) -> None:
        for _ in range(rounds):
            for name, model in models.items():
                earlier = len({sample.round for sample in results.select(model=name)})
                turn = Round(results, describe_machine(self.gemlet, model, self.work.threads), name)
                peers = list(self.peers) if model.suffix == ".gguf" else []  # They read nothing else.
                self._from_an_empty_cache(turn, model, peers[:: -1 if earlier % 2 else 1])
                if "depth" in self.measures:
                    self._at_depth(turn, model, peers)

    def _from_an_empty_cache(self, turn: Round, model: Path, peers: Sequence[Peer]) -> None:
        """gemlet runs second, so that it is next to both of two peers."""
        prefill = self.work.prefill if "prefill" in self.measures else 0
        decode = self.work.decode if "decode" in self.measures else 0
        work = Workload(self.work.threads, prefill, decode)
        for peer in [*peers[:1], None, *peers[1:]] if prefill or decode else []:
            if peer:
                machine.warm(model)
                self._time_peer(turn, model, work, peer)
                continue
            self._load_afresh(model)
            if decode:
                self._time_decode(turn, model, work)
            if decode and model in self.assistants:
                tokens = SIMULATED_LENGTHS * decode
                speed = simulated_speed(self.gemlet, model, self.assistants[model], work.threads, tokens)
                turn.record(SIMULATED, {GEMLET: speed})
            if prefill:
                self._time_prefill(turn, model, work)

    def _at_depth(self, turn: Round, model: Path, peers: Sequence[Peer]) -> None:
        """A peer takes minutes to build its context, so gemlet runs straight after each of them."""
        work = replace(self.work, prefill=0)
        for peer in peers:
            machine.warm(model)
            self._time_peer(turn, model, work, peer)
            self._load_afresh(model)
            self._time_decode(turn, model, work)
        if not peers:
            self._load_afresh(model)
            self._time_decode(turn, model, work)

    def _load_afresh(self, model: Path) -> None:
        """Leaves the page cache as gemlet's own first run does, in huge pages, rather than as another program did."""
        machine.evict(model)
        self._resident_stats(model, replace(self.work, prefill=0, decode=0, depth=0))
        machine.warm(model)  # For the tables that stay on disk.

    def _time_peer(self, turn: Round, model: Path, work: Workload, peer: Peer) -> None:
        for speed in peer.bench(model, work, self.repeats if work.depth else 1):
            if speed.prefill:
                turn.record(prefill_title(work), {peer.name: speed.prefill})
            if speed.decode:
                turn.record(decode_title(work), {peer.name: speed.decode})
            if speed.decode and model in self.assistants and not work.depth:
                turn.record(SIMULATED, {peer.name: speed.decode})

    def _time_prefill(self, turn: Round, model: Path, work: Workload) -> None:
        limit = machine.int8_speed(work.threads)
        stats = self._resident_stats(model, replace(work, decode=0), "--profile")  # A prompt has too few ops to notice.
        speed = stats["prefill_tps"]
        ops = stats["profile"]["prefill"]["ops"]
        operations = sum(op["operations"] for op in ops) / work.prefill
        figures = {GEMLET: speed, REACHED: speed * operations / 1e9, LIMIT: limit / 1e9}
        if dense := [op for op in ops if is_dense(op)]:
            figures[DENSE] = sum(op["operations"] for op in dense) / sum(op["seconds"] for op in dense) / 1e9
        turn.record(prefill_title(work), figures)

    def _time_decode(self, turn: Round, model: Path, work: Workload) -> None:
        one_token = self._resident_stats(model, replace(work, prefill=0, decode=1), "--profile")
        read = sum(op["bytes"] for op in one_token["profile"]["decode"]["ops"])
        limit = machine.memory_speed(work.threads)
        speed = self._resident_stats(model, replace(work, prefill=WARMING_TOKENS))["decode_tps"]
        turn.record(decode_title(work), {GEMLET: speed, REACHED: speed * read / 1e9, LIMIT: limit / 1e9})

    def _resident_stats(self, model: Path, work: Workload, *flags: str) -> dict[str, Any]:
        stats = gemlet_stats(self.gemlet, model, work, *flags)
        if "expert_slots" in stats:
            raise RuntimeError(f"{model} does not fit this machine's free memory; `stream` measures that case")
        return stats


def is_dense(op: Mapping[str, Any]) -> bool:
    """The prompt's last token is left out, as a step of one row is bound by memory."""
    name: str = op["name"]
    return name.startswith("project") and not name.endswith(("F16", "F32")) and op["rows"] > op["calls"]


def prefill_title(work: Workload) -> str:
    return f"Prefill {work.prefill:,}"


def decode_title(work: Workload) -> str:
    return f"Decode after {work.depth:,}" if work.depth else "Decode"
