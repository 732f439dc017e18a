"""Repeatable samples of the stored events that pass each step, and of the streams. They serve to time the routes."""

import heapq
from collections import Counter, defaultdict
from zlib import crc32

import msgspec

from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.stored_hops import StoredHop
from workbench.upcasting.executor import Hop
from workbench.upcasting.steps import Step

SAMPLE_SIZE = 500  # for each step and stored kind
STREAMS_SAMPLED = 200
_SAMPLE_BYTES = 4 << 20


class Sample(msgspec.Struct):
    """The inputs with the lowest checksums. However a log is cut up, those are the same."""

    inputs: dict[int, StoredHop] = {}  # by checksum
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

    def trim(self) -> None:
        """Let go of what is not among the lowest."""
        size = 0
        kept: dict[int, StoredHop] = {}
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

    def on_hop(self, hop: Hop) -> None:
        step = hop.step
        stored = hop.stream.stored
        text = hop.given[-1]
        sample = self._samples[step, stored.type, stored.version]
        sample.count += 1
        # Equal payloads give equal results, unless the step is given more.
        is_given_more = step.takes_context or len(hop.given) > 1
        checksum = crc32(f"{stored.stream_id} {stored.sequence}".encode() if is_given_more else text)
        if checksum <= sample.cutoff:
            sample.times[checksum] += 1
            if checksum not in sample.inputs:
                sample.inputs[checksum] = StoredHop.of(hop)
            if len(sample.inputs) > 2 * SAMPLE_SIZE or len(text) > _SAMPLE_BYTES // SAMPLE_SIZE:
                sample.trim()

    def result(self) -> Samples:
        for sample in self._samples.values():
            sample.trim()
        return {(step.name, f"{type}.v{version}"): found for (step, type, version), found in self._samples.items()}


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
