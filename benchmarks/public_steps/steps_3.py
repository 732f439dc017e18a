"""Steps 21 to 30: recorded traffic, notebooks, profiles and traces."""

from entry import (
    BOOL,
    INT,
    NUM,
    STR,
    TEXT,
    Entry,
    arr,
    const,
    enum,
    flipped,
    hexits,
    integer,
    map_of,
    maybe,
    moment,
    nullable,
    number,
    obj,
    pattern,
    pick,
    renamed,
    weighted,
    without,
    words,
)

# Recorded flow: the HTTP version turns from two numbers into text, and several fields change name.

REQUEST_NAMES = {"form_in": "first_line_format"}
RESPONSE_NAMES = {"code": "status_code", "content": "body"}
VERSION_PAIR = arr(integer(0, 9), minItems=2, maxItems=2)
LINE_FORMAT = enum("relative", "absolute", "authority")


def http_message(message, names, pair):
    version = "HTTP/" + ".".join(str(int(part)) for part in pair)
    return {**renamed(without(message, "httpversion"), names), "http_version": version}


def flow_up(p):
    return {
        "version": [0, 14],
        "request": http_message(p["request"], REQUEST_NAMES, p["request"]["httpversion"]),
        "response": http_message(p["response"], RESPONSE_NAMES, p["response"]["httpversion"]),
        "server_conn": {**without(p["server_conn"], "state"), "via": None},
    }


def flow_response_takes_request_version(p):
    return {**flow_up(p), "response": http_message(p["response"], RESPONSE_NAMES, p["request"]["httpversion"])}


def flow_empty_body_to_null(p):
    out = flow_up(p)
    out["response"]["body"] = p["response"]["content"] or None
    return out


def flow_down(p):
    def message(new, names):
        pair = [int(part) for part in new["http_version"].removeprefix("HTTP/").split(".")]
        return {**renamed(without(new, "http_version"), flipped(names)), "httpversion": pair}

    return {
        "version": [0, 13],
        "request": message(p["request"], REQUEST_NAMES),
        "response": message(p["response"], RESPONSE_NAMES),
        "server_conn": {**without(p["server_conn"], "via"), "state": []},
    }


def flow_event(rng):
    code = weighted(rng, {200: 14, 204: 1, 304: 2, 404: 2, 500: 1})
    content = "" if code in (204, 304) else rng.choice([None, *[f"<p>{words(rng)}</p>"] * 9])
    return {
        "version": [0, 13],
        "request": {
            "method": rng.choice(["GET", "GET", "POST"]),
            "path": "/" + words(rng, 0, 3).replace(" ", "/"),
            "form_in": rng.choice(["relative", "absolute"]),
            "httpversion": [1, int(rng.random() < 0.95)],
        },
        "response": {"code": code, "content": content, "httpversion": [1, int(rng.random() < 0.9)]},
        "server_conn": {"ssl_established": rng.random() < 0.7, "state": rng.choice([[], ["connect"]])},
    }


FLOW = Entry(
    name="HttpVersionText",
    origin="mitmproxy/mitmproxy",
    action="upcast",
    sources={
        "FlowRecorded.v1": obj(
            {
                "version": const([0, 13]),
                "request": obj({"method": STR, "path": STR, "form_in": LINE_FORMAT, "httpversion": VERSION_PAIR}),
                "response": obj({"code": integer(100, 599), "content": nullable(STR), "httpversion": VERSION_PAIR}),
                "server_conn": obj({"ssl_established": BOOL, "state": arr(STR)}),
            }
        )
    },
    targets={
        "FlowRecorded.v2": obj(
            {
                "version": const([0, 14]),
                "request": obj({"method": STR, "path": STR, "first_line_format": LINE_FORMAT, "http_version": STR}),
                "response": obj({"status_code": integer(100, 599), "body": nullable(STR), "http_version": STR}),
                "server_conn": obj({"ssl_established": BOOL, "via": nullable({"type": "object"})}),
            }
        )
    },
    right=flow_up,
    down=flow_down,
    discards=("server_conn.state",),
    event=flow_event,
    wrong=[flow_response_takes_request_version, flow_empty_body_to_null],
)

# Server connection: each address loses its wrapper.

ADDRESS_KEYS = ("address", "source_address", "ip_address")
HOST_PORT = obj({"host": TEXT, "port": integer(0, 65_535)})


def connection_schema(address):
    return obj(
        {"address": address, "source_address": address, "ip_address": nullable(address), "timestamp_start": NUM},
        {"sni": nullable(STR)},
    )


def connection_up(p):
    return {**p, **{key: p[key]["address"] for key in ADDRESS_KEYS if p[key] is not None}}


def connection_source_from_address(p):
    return {**connection_up(p), "source_address": p["address"]["address"]}


def connection_unresolved_falls_back(p):
    return {**p, **{key: (p[key] or p["address"])["address"] for key in ADDRESS_KEYS}}


def connection_down(p):
    return {**p, **{key: {"address": p[key], "use_ipv6": ":" in p[key]["host"]} for key in ADDRESS_KEYS if p[key]}}


def connection_event(rng):
    six = rng.random() < 0.15
    host, port = rng.choice(["example.com", "api.example.org", "cdn.example.net"]), rng.choice([443, 443, 80, 8080])

    def wrap(name, at):
        return {"address": {"host": name, "port": at}, "use_ipv6": six}

    def ip():
        return f"2001:db8::{hexits(rng, 4)}" if six else f"192.0.2.{rng.randint(1, 254)}"

    return {
        "address": wrap(host, port),
        "source_address": wrap(ip(), rng.randint(32_768, 60_999)),
        "ip_address": wrap(ip(), port) if rng.random() < 0.9 else None,
        "timestamp_start": moment(rng).timestamp(),
        **maybe(rng, 0.8, sni=host if port == 443 else None),
    }


CONNECTION = Entry(
    name="AddressesUnwrapped",
    origin="mitmproxy/mitmproxy",
    action="upcast",
    sources={"ServerConnected.v1": connection_schema(obj({"address": HOST_PORT, "use_ipv6": BOOL}))},
    targets={"ServerConnected.v2": connection_schema(HOST_PORT)},
    right=connection_up,
    down=connection_down,
    discards=("address.use_ipv6", "source_address.use_ipv6", "ip_address.use_ipv6"),
    event=connection_event,
    wrong=[connection_source_from_address, connection_unresolved_falls_back],
)

# Heading cell: it becomes one line of Markdown.


def markdown_cell(p, source):
    return {"cell_type": "markdown", "metadata": p["metadata"], "source": source}


def heading_up(p):
    return markdown_cell(p, "#" * int(p["level"]) + " " + " ".join(p["source"].splitlines()))


def heading_first_line_only(p):
    return markdown_cell(p, "#" * int(p["level"]) + " " + p["source"].split("\n")[0])


def heading_one_level_deeper(p):
    return markdown_cell(p, "#" + "#" * int(p["level"]) + " " + " ".join(p["source"].splitlines()))


def heading_down(p):
    hashes, _, text = p["source"].partition(" ")
    return {"cell_type": "heading", "metadata": p["metadata"], "level": len(hashes), "source": text}


def heading_event(rng):
    source = words(rng, 0, 5).capitalize() + weighted(rng, {"": 20, " #2": 1, "\n(continued)": 2, "\n": 1})
    return {
        "cell_type": "heading",
        "level": rng.choice([1, 1, 2, 2, 2, 3, 4, 6]),
        "source": source,
        "metadata": maybe(rng, 0.2, slideshow={"slide_type": "slide"}),
    }


HEADING = Entry(
    name="HeadingToMarkdown",
    origin="jupyter/nbformat",
    action="upcast",
    sources={
        "HeadingCellSaved.v1": obj(
            {"cell_type": const("heading"), "level": integer(1, 6), "source": STR, "metadata": {"type": "object"}}
        )
    },
    targets={
        "HeadingCellSaved.v2": obj({"cell_type": const("markdown"), "source": STR, "metadata": {"type": "object"}})
    },
    right=heading_up,
    down=heading_down,
    narrows=("source",),
    event=heading_event,
    wrong=[heading_first_line_only, heading_one_level_deeper],
)

# Cell output: short format names become media types under "data".

MEDIA_TYPES = {
    "text": "text/plain",
    "html": "text/html",
    "latex": "text/latex",
    "svg": "image/svg+xml",
    "png": "image/png",
    "jpeg": "image/jpeg",
}


def output_with(p, types):
    data = {media: p[short] for short, media in types.items() if short in p}
    return {"output_type": "execute_result", "execution_count": p["prompt_number"], "data": data}


def output_up(p):
    return output_with(p, MEDIA_TYPES)


def output_svg_type_wrong(p):
    return output_with(p, {**MEDIA_TYPES, "svg": "image/svg"})


def output_latex_missed(p):
    return output_with(p, without(MEDIA_TYPES, "latex"))


def output_down(p):
    return {"output_type": "pyout", "prompt_number": p["execution_count"], **renamed(p["data"], flipped(MEDIA_TYPES))}


def output_event(rng):
    return {
        "output_type": "pyout",
        "prompt_number": rng.randint(1, 140) if rng.random() < 0.93 else None,
        **maybe(rng, 0.97, text=rng.choice([str(rng.random()), repr(words(rng)), "<Figure>", ""])),
        **maybe(rng, 0.25, html=f"<table><td>{words(rng)}</td></table>"),
        **maybe(rng, 0.2, png="iVBORw0KGgo" + hexits(rng, 21)),
        **maybe(rng, 0.02, jpeg="/9j/" + hexits(rng, 20)),
        **maybe(rng, 0.05, latex=f"$$x^{rng.randint(2, 9)}$$"),
        **maybe(rng, 0.05, svg='<svg width="40"/>'),
    }


OUTPUT = Entry(
    name="OutputMediaTypes",
    origin="jupyter/nbformat",
    action="upcast",
    sources={
        "CellOutputSaved.v1": obj(
            {"output_type": const("pyout"), "prompt_number": nullable(integer(0))}, dict.fromkeys(MEDIA_TYPES, STR)
        )
    },
    targets={
        "CellOutputSaved.v2": obj(
            {"output_type": const("execute_result"), "execution_count": nullable(integer(0)), "data": map_of(STR)}
        )
    },
    right=output_up,
    down=output_down,
    event=output_event,
    wrong=[output_svg_type_wrong, output_latex_missed],
)

# Kernel info: versions turn from lists into dotted text, and the language gets an object of its own.

VERSION_LIST = arr(integer(0, 9999), minItems=1, maxItems=4)


def dotted(parts):
    return ".".join(str(int(part)) for part in parts)


def kernel_with(p, show):
    language = {"name": p["language"]}
    if "language_version" in p:
        language["version"] = show(p["language_version"])
    out = {"protocol_version": show(p["protocol_version"]), "language_info": language, "banner": ""}
    if "ipython_version" in p:
        out.update(implementation="ipython", implementation_version=show(p["ipython_version"]))
    return out


def kernel_up(p):
    return kernel_with(p, dotted)


def kernel_drops_zero_parts(p):
    return kernel_with(p, lambda parts: dotted(filter(None, parts)))


def kernel_always_ipython(p):
    return {**kernel_with(p, dotted), "implementation": "ipython"}


def kernel_down(p):
    def parts(text):
        return [int(part) for part in text.split(".")]

    out = {"protocol_version": parts(p["protocol_version"]), "language": p["language_info"]["name"]}
    if "version" in p["language_info"]:
        out["language_version"] = parts(p["language_info"]["version"])
    if "implementation_version" in p:
        out["ipython_version"] = parts(p["implementation_version"])
    return out


def kernel_event(rng):
    language, version = rng.choice([("python", [2, 7]), ("python", [3, 4]), ("python", [3, 3]), ("julia", [0, 3])])
    return {
        "protocol_version": [4, rng.choice([0, 1, 1])],
        "language": language,
        **maybe(rng, 0.9, language_version=[*version, rng.randint(0, 11)]),
        **maybe(rng, 0.95 if language == "python" else 0, ipython_version=[rng.randint(1, 2), rng.randint(0, 4), 0]),
    }


KERNEL = Entry(
    name="KernelVersionsDotted",
    origin="jupyter/jupyter_client",
    action="upcast",
    sources={
        "KernelInfoReplied.v1": obj(
            {"protocol_version": VERSION_LIST, "language": TEXT},
            {"language_version": VERSION_LIST, "ipython_version": VERSION_LIST},
        )
    },
    targets={
        "KernelInfoReplied.v2": obj(
            {"protocol_version": STR, "language_info": obj({"name": TEXT}, {"version": STR}), "banner": STR},
            {"implementation": STR, "implementation_version": STR},
        )
    },
    right=kernel_up,
    down=kernel_down,
    event=kernel_event,
    wrong=[kernel_drops_zero_parts, kernel_always_ipython],
)

# Completion reply: the matched text is replaced by an offset back from the cursor, null when nothing matched.


def completion_with(matches, start):
    return {"status": "ok", "matches": matches, "cursor_start": start, "cursor_end": None, "metadata": {}}


def completion_up(p):
    return completion_with(list(p["matches"]), -len(p["matched_text"]) if p["matched_text"] else None)


def completion_zero_offset(p):
    return completion_with(list(p["matches"]), -len(p["matched_text"]))


def completion_counts_bytes(p):
    return completion_with(list(p["matches"]), -len(p["matched_text"].encode(errors="replace")) or None)


def completion_event(rng):
    stem = weighted(rng, {"np.ar": 6, "pri": 6, "df.": 6, "os.path.j": 4, "x": 3, "": 2, "größ": 1})
    endings = rng.sample(["ray", "ange", "nt", "oin", "e", "_all", "max"], rng.randint(0, 5))
    return {"status": "ok", "matches": [stem + ending for ending in endings], "matched_text": stem}


COMPLETION = Entry(
    name="CompletionCursor",
    origin="jupyter/jupyter_client",
    action="upcast",
    sources={"CompletionReplied.v1": obj({"status": const("ok"), "matches": arr(STR), "matched_text": STR})},
    targets={
        "CompletionReplied.v2": obj(
            {
                "status": const("ok"),
                "matches": arr(STR),
                "cursor_start": nullable(INT),
                "cursor_end": nullable(INT),
                "metadata": {"type": "object"},
            }
        )
    },
    right=completion_up,
    narrows=("matched_text",),
    event=completion_event,
    wrong=[completion_zero_offset, completion_counts_bytes],
)

# DOM event marker: one marker with two times becomes a start marker and an end marker.

MILLISECONDS = number(0, 10**10)
DOM_EVENT = {"eventType": TEXT, "phase": integer(0, 3)}
TRACING_KIND = "TracingMarkerAdded.v1"


def tracing_marker(p, interval, time):
    data = {"type": "tracing", "category": "DOMEvent", "interval": interval, **pick(p, *DOM_EVENT, "timeStamp")}
    return TRACING_KIND, {"time": time, "data": data}


def marker_split(p):
    return [tracing_marker(p, "start", p["startTime"]), tracing_marker(p, "end", p["endTime"])]


def marker_starts_at_time_stamp(p):
    return [tracing_marker(p, "start", p.get("timeStamp", p["startTime"])), tracing_marker(p, "end", p["endTime"])]


def marker_instant_never_ends(p):
    events = [tracing_marker(p, "start", p["startTime"])]
    if p["endTime"] > p["startTime"]:
        events.append(tracing_marker(p, "end", p["endTime"]))
    return events


def marker_down(events):
    (_, start), (_, end) = events
    return {**pick(start["data"], *DOM_EVENT, "timeStamp"), "startTime": start["time"], "endTime": end["time"]}


def marker_event(rng):
    start = round(rng.uniform(50, 90_000), 3)
    length = 0 if rng.random() < 0.06 else rng.expovariate(0.4)
    return {
        "eventType": rng.choice(["click", "mousemove", "keydown", "load", "scroll"]),
        "phase": rng.randint(1, 3),
        "startTime": start,
        "endTime": round(start + length, 3),
        **maybe(rng, 0.8, timeStamp=round(start - rng.uniform(0, 16), 3)),
    }


MARKER = Entry(
    name="MarkerStartAndEnd",
    origin="firefox-devtools/profiler",
    action="split",
    sources={
        "DomEventMarked.v1": obj(
            {**DOM_EVENT, "startTime": MILLISECONDS, "endTime": MILLISECONDS}, {"timeStamp": MILLISECONDS}
        )
    },
    targets={
        TRACING_KIND: obj(
            {
                "time": MILLISECONDS,
                "data": obj(
                    {"type": const("tracing"), "category": STR, "interval": enum("start", "end"), **DOM_EVENT},
                    {"timeStamp": MILLISECONDS},
                ),
            }
        )
    },
    right=marker_split,
    down=marker_down,
    event=marker_event,
    wrong=[marker_starts_at_time_stamp, marker_instant_never_ends],
)

# Major collection marker: mebibytes become bytes, and the timings gain a status.

TIMINGS = {"reason": STR, "total_time": number(0, 10**7), "slices": integer(1)}


def collection_with(p, allocated_bytes):
    timings = {**without(p["timings"], "allocated"), "status": "completed", "allocated_bytes": allocated_bytes}
    return {**p, "timings": timings}


def collection_up(p):
    return collection_with(p, p["timings"]["allocated"] * 1024 * 1024)


def collection_decimal_megabytes(p):
    return collection_with(p, p["timings"]["allocated"] * 1000 * 1000)


def collection_kibibytes(p):
    return collection_with(p, p["timings"]["allocated"] * 1024)


def collection_down(p):
    timings = without(p["timings"], "status", "allocated_bytes")
    return {**p, "timings": {**timings, "allocated": p["timings"]["allocated_bytes"] // 2**20}}


def collection_event(rng):
    return {
        "type": "GCMajor",
        "startTime": round(rng.uniform(0, 90_000), 3),
        "timings": {
            "reason": rng.choice(["ALLOC_TRIGGER", "CC_WAITING", "PAGE_HIDE"]),
            "slices": rng.randint(1, 30),
            "total_time": round(rng.uniform(2, 400), 1),
            "allocated": int(rng.expovariate(1 / 120)),
            **maybe(rng, 0.2, nonincremental_reason="GCBytesTrigger"),
        },
    }


def collection_schema(fields):
    timings = obj({**TIMINGS, **fields}, {"nonincremental_reason": STR})
    return obj({"type": const("GCMajor"), "startTime": MILLISECONDS, "timings": timings}, extra=True)


COLLECTION = Entry(
    name="AllocatedBytes",
    origin="firefox-devtools/profiler",
    action="upcast",
    sources={"MajorCollectionMarked.v1": collection_schema({"allocated": integer(0, 2**20)})},
    targets={
        "MajorCollectionMarked.v2": collection_schema(
            {"status": enum("completed", "aborted"), "allocated_bytes": integer(0, 2**53)}
        )
    },
    right=collection_up,
    down=collection_down,
    event=collection_event,
    wrong=[collection_decimal_megabytes, collection_kibibytes],
)

# Shared span: the client's half and the server's half become separate spans, each with a start and a duration.

MICROSECONDS = integer(0, 2**53)
SPAN = {"traceId": pattern("^[0-9a-f]{16}$"), "id": pattern("^[0-9a-f]{16}$"), "name": STR}
PARENT = {"parentId": pattern("^[0-9a-f]{16}$")}
SPAN_KIND = "SpanReported.v2"


def span_half(p, kind, service, start, end):
    span = {**pick(p, *SPAN, *PARENT), "kind": kind, "localEndpoint": {"serviceName": service}, "timestamp": start}
    if end is not None:
        span["duration"] = end - start
    if kind == "SERVER":
        span["shared"] = True
    return SPAN_KIND, span


def span_split(p):
    client, server = p["client"], p.get("server")
    spans = [span_half(p, "CLIENT", client["serviceName"], client["cs"], client.get("cr"))]
    if server:
        spans.append(span_half(p, "SERVER", server["serviceName"], server["sr"], server.get("ss")))
    return spans


def span_server_timed_from_client(p):
    spans = span_split(p)
    if "ss" in p.get("server", {}):
        spans[1][1]["duration"] = p["server"]["ss"] - p["client"]["cs"]
    return spans


def span_one_way_server_lost(p):
    client, server = p["client"], p.get("server", {})
    spans = [span_half(p, "CLIENT", client["serviceName"], client["cs"], client.get("cr"))]
    if "sr" in server and "ss" in server:
        spans.append(span_half(p, "SERVER", server["serviceName"], server["sr"], server["ss"]))
    return spans


def span_down(events):
    out = pick(events[0][1], *SPAN, *PARENT)
    for _, span in events:
        side, start, end = ("client", "cs", "cr") if span["kind"] == "CLIENT" else ("server", "sr", "ss")
        out[side] = {"serviceName": span["localEndpoint"]["serviceName"], start: span["timestamp"]}
        if "duration" in span:
            out[side][end] = span["timestamp"] + span["duration"]
    return out


def span_event(rng):
    sent = int(moment(rng).timestamp()) * 10**6 + rng.randrange(10**6)
    out, work, back = rng.randint(80, 3000), rng.randint(1, 400_000), rng.randint(80, 3000)
    skew = rng.randint(-5000, 5000) if rng.random() < 0.1 else 0
    client = {"serviceName": rng.choice(["frontend", "gateway"]), "cs": sent}
    server = {"serviceName": rng.choice(["orders", "search", "gateway"]), "sr": sent + out + skew}
    if rng.random() < 0.92:
        client["cr"], server["ss"] = sent + out + work + back, server["sr"] + work
    return {
        "traceId": hexits(rng, 16),
        "id": hexits(rng, 16),
        "name": rng.choice(["get", "post /orders", ""]),
        "client": client,
        **maybe(rng, 0.8, server=server),
        **maybe(rng, 0.7, parentId=hexits(rng, 16)),
    }


SHARED_SPAN = Entry(
    name="ClientAndServerSpans",
    origin="openzipkin/zipkin",
    action="split",
    sources={
        "SpanReported.v1": obj(
            {**SPAN, "client": obj({"serviceName": TEXT, "cs": MICROSECONDS}, {"cr": MICROSECONDS})},
            {**PARENT, "server": obj({"serviceName": TEXT, "sr": MICROSECONDS}, {"ss": MICROSECONDS})},
        )
    },
    targets={
        SPAN_KIND: obj(
            {
                **SPAN,
                "kind": enum("CLIENT", "SERVER", "PRODUCER", "CONSUMER"),
                "localEndpoint": obj({"serviceName": TEXT}),
                "timestamp": MICROSECONDS,
            },
            {**PARENT, "duration": INT, "shared": BOOL},
        )
    },
    right=span_split,
    down=span_down,
    event=span_event,
    wrong=[span_server_timed_from_client, span_one_way_server_lost],
)

# Trace slice: a begin event and its end event become one complete event with a duration.

SLICE = {"name": TEXT, "cat": STR, "pid": integer(0), "tid": integer(0), "ts": MICROSECONDS}
SLICE_KEY = ("name", "cat", "pid", "tid")


def slice_merge(begin, end):
    return {**begin, "ph": "X", "dur": end["ts"] - begin["ts"]}


def slice_starts_at_end(begin, end):
    return {**begin, **end, "ph": "X", "dur": end["ts"] - begin["ts"]}


def slice_duration_in_milliseconds(begin, end):
    return {**begin, "ph": "X", "dur": (end["ts"] - begin["ts"]) // 1000}


def slice_down(p):
    return [{**without(p, "dur"), "ph": "B"}, {**pick(p, *SLICE_KEY), "ph": "E", "ts": p["ts"] + p["dur"]}]


def slice_assume(begin, end):
    return pick(begin, *SLICE_KEY) == pick(end, *SLICE_KEY) and begin["ts"] <= end["ts"]


def slice_event(rng):
    key = {
        "name": rng.choice(["Layout", "ParseHTML", "FunctionCall", "MinorGC"]),
        "cat": "devtools.timeline",
        "pid": rng.randint(100, 60_000),
        "tid": rng.choice([1, 259, 775]),
    }
    start = rng.randrange(10**9, 10**12)
    args = rng.choice([{}, {"frame": hexits(rng, 12), "dirtyObjects": rng.randint(0, 90)}])
    return [
        {**key, "ph": "B", "ts": start, **maybe(rng, 0.8, args=args)},
        {**key, "ph": "E", "ts": start + int(rng.lognormvariate(5, 2.5))},
    ]


TRACE_SLICE = Entry(
    name="CompleteTraceEvent",
    origin="ChromeDevTools/devtools-frontend",
    action="merge",
    sources={
        "TraceSliceBegan.v1": obj({**SLICE, "ph": const("B")}, {"args": {"type": "object"}}),
        "TraceSliceEnded.v1": obj({**SLICE, "ph": const("E")}),
    },
    targets={
        "TraceSliceCompleted.v1": obj({**SLICE, "ph": const("X"), "dur": MICROSECONDS}, {"args": {"type": "object"}})
    },
    right=slice_merge,
    assume=slice_assume,
    down=slice_down,
    event=slice_event,
    wrong=[slice_starts_at_end, slice_duration_in_milliseconds],
)

ENTRIES = [FLOW, CONNECTION, HEADING, OUTPUT, KERNEL, COMPLETION, MARKER, COLLECTION, SHARED_SPAN, TRACE_SLICE]
