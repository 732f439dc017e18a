"""Repeatable samples of the stored events that pass each step, and of the streams. They serve to time the routes."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable
from zlib import crc32

import msgspec

from workbench.replay.hop_batches import HopsByStep
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step

SAMPLE_SIZE = 500  # for each step and stored kind
STREAMS_SAMPLED = 200
_SAMPLE_BYTES = 4 << 20


class Sample(msgspec.Struct):
    """The inputs with the lowest checksums. However a log is cut up, those are the same."""

    inputs: dict[int, Hop] = {}  # by checksum
    times: Counter[int] = msgspec.field(default_factory=Counter)  # how often each was met
    cutoff: int = 2**32  # no higher checksum can be in the sample
    count: int = 0  # of all inputs

    def add(self, other: "Sample") -> None:
        """Add another partition's."""
        self.inputs = other.inputs | self.inputs
        self.times += other.times
        self.cutoff = min(self.cutoff, other.cutoff)
        self.count += other.count
        self.trim()

    def take_from(self, hops: list[Hop], checksums: Iterable[int]) -> None:
        """Keep those of some more inputs that may be among the lowest."""
        self.count += len(hops)
        cutoff = self.cutoff
        low = [(checksum, hop) for checksum, hop in zip(checksums, hops, strict=True) if checksum <= cutoff]
        for checksum, hop in low:
            self.times[checksum] += 1
            self.inputs.setdefault(checksum, hop)
        has_large_input = any(len(hop.given[-1]) > _SAMPLE_BYTES // SAMPLE_SIZE for _, hop in low)
        if has_large_input or len(self.inputs) > 2 * SAMPLE_SIZE:
            self.trim()

    def trim(self) -> None:
        """Let go of what is not among the lowest."""
        size = 0
        kept: dict[int, Hop] = {}
        for checksum in sorted(checksum for checksum in self.inputs if checksum <= self.cutoff):
            if len(kept) == SAMPLE_SIZE or size > _SAMPLE_BYTES:
                self.cutoff = checksum - 1
                break
            kept[checksum] = self.inputs[checksum]
            size += sum(map(len, kept[checksum].given))
        self.inputs = kept
        self.times = Counter({checksum: self.times[checksum] for checksum in kept})


Samples = dict[tuple[str, str], Sample]  # by a step's name and the stored kind


class Sampler(Observer[Samples]):
    """Samples each step's inputs, apart for each kind that they were stored as."""

    def __init__(self, loop: Loop) -> None:
        self._samples: defaultdict[tuple[Step, str, object], Sample] = defaultdict(Sample)

    def on_hops(self, batch: HopsByStep) -> None:
        for step, hops in batch.items():
            stored = hops[0].row
            self._samples[step, stored.type, stored.version].take_from(hops, _checksums(step, hops))

    def result(self) -> Samples:
        for sample in self._samples.values():
            sample.trim()
        return {(step.name, f"{type}.v{version}"): found for (step, type, version), found in self._samples.items()}


def _checksums(step: Step, hops: list[Hop]) -> list[int]:
    """Equal payloads give equal results, unless the step is given more."""
    if step.takes_context or len(step.sources) > 1:
        return [crc32(f"{hop.row.stream_id} {hop.row.sequence}".encode()) for hop in hops]
    return [crc32(hop.given[0]) for hop in hops]


class StreamSample(msgspec.Struct):
    """The streams with the lowest checksums, and the longest one, each with its number of stored events."""

    lengths: dict[str, int] = {}
    longest: tuple[int, str] = (0, "")

    def add(self, other: "StreamSample") -> None:
        """Add another partition's."""
        lengths = self.lengths | other.lengths
        self.longest = max(self.longest, other.longest)
        chosen = heapq.nsmallest(STREAMS_SAMPLED, lengths, key=lambda id: (crc32(id[::-1].encode()), id))
        self.lengths = {id: lengths[id] for id in chosen}


class Streams(Observer[StreamSample]):
    """Samples streams."""

    def __init__(self, loop: Loop) -> None:
        self._sample = StreamSample()
        self._lengths = dict[str, int]()

    def on_stream_end(self, stream: StreamState) -> None:
        self._lengths[stream.id] = stream.read
        if len(self._lengths) > 10_000:
            self.result()

    def result(self) -> StreamSample:
        lengths = self._lengths
        self._lengths = {}
        self._sample.add(StreamSample(lengths, max(((length, id) for id, length in lengths.items()), default=(0, ""))))
        return self._sample
