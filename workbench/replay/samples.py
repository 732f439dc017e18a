"""A repeatable sample of the stored events that pass each step."""

import heapq
from collections import Counter, defaultdict
from zlib import crc32

import msgspec
from msgspec.structs import replace

from workbench.events import Row, family_of
from workbench.json_values import codec
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.upcasting.executor import Hop
from workbench.upcasting.steps import Step

SAMPLE_SIZE = 500  # for each step and stored kind
STREAMS_SAMPLED = 200
_SAMPLE_BYTES = 4 << 20


class StoredInput(msgspec.Struct, frozen=True):
    """All that a step was given for one stored event."""

    given: list[bytes]
    earlier: dict[str, bytes]
    row: Row  # without its payload

    @classmethod
    def of(cls, hop: Hop) -> "StoredInput":
        """Keep a hop's input."""
        context = hop.stream.context
        earlier = {type: context[family_of(type)] for type in hop.step.needs if family_of(type) in context}
        return cls(list(hop.given), earlier, replace(hop.stream.stored, data=b"{}"))


class Sample(msgspec.Struct):
    """The inputs with the lowest checksums, and the longest one. However a log is cut up, those are the same."""

    inputs: dict[int, StoredInput] = {}  # by checksum
    times: Counter[int] = msgspec.field(default_factory=Counter)  # how often each was met
    cutoff: int = 2**32  # no higher checksum can be in the sample
    suspects: list[StoredInput] = []  # whose `down` did not plainly give them back
    longest: tuple[int, StoredInput | None] = (0, None)
    count: int = 0  # of all inputs

    def add(self, other: "Sample") -> None:
        """Add another partition's."""
        self.inputs, self.times = other.inputs | self.inputs, self.times + other.times
        self.cutoff, self.longest = (
            min(self.cutoff, other.cutoff),
            max(self.longest, other.longest, key=lambda it: it[0]),
        )
        self.count += other.count
        self.suspects = (self.suspects + other.suspects)[:SAMPLE_SIZE]
        self.trim()

    def trim(self) -> None:
        """Let go of what is not among the lowest."""
        size, kept = 0, dict[int, StoredInput]()
        for checksum in sorted(it for it in self.inputs if it <= self.cutoff):
            if len(kept) == SAMPLE_SIZE or size > _SAMPLE_BYTES:
                self.cutoff = checksum - 1
                break
            kept[checksum] = self.inputs[checksum]
            size += sum(map(len, kept[checksum].given))
        self.inputs, self.times = kept, Counter({it: self.times[it] for it in kept})

    @property
    def is_whole(self) -> bool:
        """Whether it has each different input."""
        return self.cutoff == 2**32

    def chosen(self) -> list[tuple[StoredInput, int]]:
        """Return its inputs, each with how often it was met."""
        longest = [(it, 1) for it in self.longest[1:] if it and not self.is_whole and it not in self.inputs.values()]
        suspects = [(it, 1) for it in self.suspects if not self.is_whole and it not in self.inputs.values()]
        return [(self.inputs[it], self.times[it]) for it in sorted(self.inputs)] + longest + suspects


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
        if len(text) > sample.longest[0]:
            sample.longest = len(text), StoredInput.of(hop)
        if step.down and len(sample.suspects) < SAMPLE_SIZE and not _comes_back(hop):
            sample.suspects.append(StoredInput.of(hop))
        if checksum <= sample.cutoff and step.function:
            sample.times[checksum] += 1
            if checksum not in sample.inputs:
                sample.inputs[checksum] = StoredInput.of(hop)
            if len(sample.inputs) > 2 * SAMPLE_SIZE or len(text) > _SAMPLE_BYTES // SAMPLE_SIZE:
                sample.trim()

    def result(self) -> Samples:
        return {(step.name, f"{type}.v{version}"): found for (step, type, version), found in self._samples.items()}


class StreamSample(msgspec.Struct):
    """The streams with the lowest checksums, and the longest one, each with its number of stored events."""

    lengths: dict[str, int] = {}
    longest: tuple[int, str] = (0, "")

    def add(self, other: "StreamSample") -> None:
        """Add another partition's."""
        lengths, self.longest = self.lengths | other.lengths, max(self.longest, other.longest)
        chosen = heapq.nsmallest(STREAMS_SAMPLED, lengths, key=lambda id: (crc32(id[::-1].encode()), id))
        self.lengths = {id: lengths[id] for id in chosen}


class Streams(Observer[StreamSample]):
    """Samples streams."""

    def __init__(self, loop: Loop) -> None:
        self._sample, self._lengths = StreamSample(), dict[str, int]()

    def on_stream_end(self, stream: StreamState) -> None:
        self._lengths[stream.id] = stream.read
        if len(self._lengths) > 10_000:
            self.result()

    def result(self) -> StreamSample:
        lengths, self._lengths = self._lengths, {}
        self._sample.add(StreamSample(lengths, max(((it, id) for id, it in lengths.items()), default=(0, ""))))
        return self._sample


def _comes_back(hop: Hop) -> bool:
    """Take a quick look at an upcast's round trip. The rule itself is slower, and allows more."""
    step, decode = hop.step, hop.stream.executor.decode
    if step.action != "upcast" or not step.down:
        return True
    try:
        back = step.down(decode(hop.parts[0][1]))
        return all(
            back[key] == it for key, it in codec.decode(hop.given[0]).items() if key not in step.discards + step.narrows
        )
    except Exception:  # whatever `down` raises
        return False
