"""Steps 31 to 40: telemetry, envelopes and saved documents."""

import math
from datetime import UTC, datetime, timedelta, timezone
from itertools import accumulate

from entry import (
    BOOL,
    DATE,
    INSTANT,
    INT,
    NUM,
    STR,
    TEXT,
    UUID,
    Entry,
    arr,
    const,
    enum,
    flipped,
    hexits,
    integer,
    is_instant,
    map_of,
    maybe,
    moment,
    nullable,
    number,
    obj,
    pattern,
    pick,
    renamed,
    uid,
    weighted,
    without,
    words,
    zulu,
)

# Breadcrumb: the time turns from text into epoch seconds, and a missing type or level gets its default.

LEVEL = enum("debug", "info", "warning", "error", "fatal", "critical")
CRUMB_OPTIONAL = {"message": nullable(STR), "category": STR, "data": {"type": "object"}}


def crumb_up(p):
    seconds = datetime.fromisoformat(p["timestamp"]).timestamp()
    return {"type": "default", "level": "info", **p, "timestamp": seconds}


def crumb_whole_seconds(p):
    seconds = int(datetime.fromisoformat(p["timestamp"]).timestamp())
    return {"type": "default", "level": "info", **p, "timestamp": seconds}


def crumb_offset_ignored(p):
    seconds = datetime.fromisoformat(p["timestamp"]).replace(tzinfo=UTC).timestamp()
    return {"type": "default", "level": "info", **p, "timestamp": seconds}


def crumb_assume(p):
    return is_instant(p["timestamp"])


def crumb_event(rng):
    when = moment(rng)
    if rng.random() < 0.12:
        stamp = when.astimezone(timezone(timedelta(minutes=rng.choice([-420, 60, 330])))).isoformat()
    else:
        stamp = zulu(when, rng.choice(["seconds", "milliseconds", "milliseconds"]))
    return {
        "timestamp": stamp,
        **maybe(rng, 0.5, type=rng.choice(["http", "navigation", "default"])),
        **maybe(rng, 0.6, level=rng.choice(LEVEL["enum"])),
        **maybe(rng, 0.8, message=rng.choice([words(rng), None])),
        **maybe(rng, 0.7, category=rng.choice(["xhr", "ui.click", "console"])),
        **maybe(rng, 0.3, data={"status_code": rng.choice([200, 404, 0])}),
    }


CRUMB = Entry(
    name="BreadcrumbEpoch",
    origin="getsentry/sentry",
    action="upcast",
    sources={"BreadcrumbLeft.v1": obj({"timestamp": INSTANT}, {"type": TEXT, "level": LEVEL, **CRUMB_OPTIONAL})},
    targets={"BreadcrumbLeft.v2": obj({"timestamp": NUM, "type": TEXT, "level": LEVEL}, CRUMB_OPTIONAL)},
    # The offset goes, and an absent type or level can no longer be told from the default.
    right=crumb_up,
    assume=crumb_assume,
    narrows=("timestamp", "type", "level"),
    event=crumb_event,
    wrong=[crumb_whole_seconds, crumb_offset_ignored],
)

# CloudEvents 0.3 to 1.0: the schema link changes name, and the content encoding becomes an extension.

ENVELOPE = {"id": TEXT, "type": TEXT, "source": TEXT}
ENVELOPE_OPTIONAL = {"subject": TEXT, "time": INSTANT, "datacontenttype": STR, "data": {}}
EXTENSIONS = map_of({"type": ["string", "integer", "boolean"]}, propertyNames=pattern("^[a-z][a-z0-9]*$"))


def envelope_up(p):
    out = {**renamed(without(p, "datacontentencoding"), {"schemaurl": "dataschema"}), "specversion": "1.0"}
    out["extensions"] = {**p["extensions"], **pick(p, "datacontentencoding")}
    return out


def envelope_extensions_replaced(p):
    return {**envelope_up(p), "extensions": pick(p, "datacontentencoding") or dict(p["extensions"])}


def envelope_subject_missed(p):
    out = pick(p, "id", "type", "source", "time", "datacontenttype", "data", "schemaurl")
    extensions = {**p["extensions"], **pick(p, "datacontentencoding")}
    return {**renamed(out, {"schemaurl": "dataschema"}), "specversion": "1.0", "extensions": extensions}


def envelope_down(p):
    return {
        **renamed(p, {"dataschema": "schemaurl"}),
        **pick(p["extensions"], "datacontentencoding"),
        "specversion": "0.3",
        "extensions": without(p["extensions"], "datacontentencoding"),
    }


def envelope_assume(p):
    return "datacontentencoding" not in p["extensions"]


def envelope_event(rng):
    if rng.random() < 0.15:
        body = {"datacontenttype": "image/png", "datacontentencoding": "base64", "data": hexits(rng, 24)}
    else:
        body = maybe(rng, 0.9, datacontenttype="application/json", data={"size": rng.randrange(10**6)})
    return {
        "specversion": "0.3",
        "id": uid(rng),
        "type": "org.example.object." + rng.choice(["created", "deleted"]),
        "source": f"/buckets/{words(rng, 1, 1)}",
        **body,
        **maybe(rng, 0.9, time=zulu(moment(rng))),
        **maybe(rng, 0.5, subject=f"{hexits(rng, 6)}.png"),
        **maybe(rng, 0.3, schemaurl="https://example.org/s/1"),
        "extensions": {**maybe(rng, 0.4, traceparent=hexits(rng, 32)), **maybe(rng, 0.2, sequence=rng.randrange(99))},
    }


ENVELOPE_RECEIVED = Entry(
    name="CloudEventOnePointZero",
    origin="cloudevents/sdk-go",
    action="upcast",
    sources={
        "CloudEventReceived.v1": obj(
            {**ENVELOPE, "specversion": const("0.3"), "extensions": EXTENSIONS},
            {**ENVELOPE_OPTIONAL, "schemaurl": STR, "datacontentencoding": enum("base64")},
        )
    },
    targets={
        "CloudEventReceived.v2": obj(
            {**ENVELOPE, "specversion": const("1.0"), "extensions": EXTENSIONS},
            {**ENVELOPE_OPTIONAL, "dataschema": STR},
        )
    },
    right=envelope_up,
    assume=envelope_assume,
    down=envelope_down,
    event=envelope_event,
    wrong=[envelope_extensions_replaced, envelope_subject_missed],
)

# Budget transaction: thousandths become cents, with halves rounded up, and three clearing states become a flag.

TRANSACTION_NAMES = {"account_id": "account", "memo": "notes"}


def transaction_with(p, amount, cleared):
    return {**renamed(p, TRANSACTION_NAMES), "amount": amount, "cleared": cleared}


def transaction_up(p):
    return transaction_with(p, (p["amount"] + 5) // 10, p["cleared"] in ("cleared", "reconciled"))


def transaction_floored(p):
    return transaction_with(p, p["amount"] // 10, p["cleared"] in ("cleared", "reconciled"))


def transaction_reconciled_not_cleared(p):
    return transaction_with(p, (p["amount"] + 5) // 10, p["cleared"] == "cleared")


def transaction_down(p):
    cleared = "cleared" if p["cleared"] else "uncleared"
    return {**renamed(p, flipped(TRANSACTION_NAMES)), "amount": p["amount"] * 10, "cleared": cleared}


def transaction_event(rng):
    amount = rng.choice([-1, -1, -1, 1]) * 10 * int(rng.lognormvariate(7.5, 1.5))
    return {
        "id": uid(rng),
        "account_id": uid(rng),
        "date": str(moment(rng).date()),
        "amount": amount + (rng.randint(1, 9) if rng.random() < 0.05 else 0),
        "cleared": weighted(rng, {"cleared": 4, "reconciled": 5, "uncleared": 1}),
        **maybe(rng, 0.8, memo=rng.choice([None, "", words(rng)])),
    }


TRANSACTION = Entry(
    name="MilliunitsToCents",
    origin="actualbudget/actual",
    action="upcast",
    sources={
        "TransactionImported.v1": obj(
            {
                "id": UUID,
                "account_id": UUID,
                "date": DATE,
                "amount": integer(-(10**14), 10**14),
                "cleared": enum("cleared", "uncleared", "reconciled"),
            },
            {"memo": nullable(STR)},
        )
    },
    targets={
        "TransactionImported.v2": obj(
            {"id": UUID, "account": UUID, "date": DATE, "amount": INT, "cleared": BOOL}, {"notes": nullable(STR)}
        )
    },
    right=transaction_up,
    down=transaction_down,
    narrows=("amount", "cleared"),
    event=transaction_event,
    wrong=[transaction_floored, transaction_reconciled_not_cleared],
)

# Wallet tokens: the maps are keyed by a hexadecimal chain id instead of a decimal one.

TOKEN = obj({"address": STR, "symbol": STR, "decimals": integer(0, 36)})
TOKEN_MAPS = ("allTokens", "allIgnoredTokens")


def wallet_schema(version, key):
    return obj(
        {"version": const(version), "allTokens": map_of(arr(TOKEN), propertyNames=pattern(key))},
        {"allIgnoredTokens": map_of(arr(STR), propertyNames=pattern(key))},
    )


def rekeyed(p, version, convert):
    maps = {name: {convert(chain): v for chain, v in p[name].items()} for name in TOKEN_MAPS if name in p}
    return {**maps, "version": version}


def wallet_up(p):
    return rekeyed(p, 88, lambda chain: hex(int(chain)))


def wallet_prefix_only(p):
    return rekeyed(p, 88, lambda chain: "0x" + chain)


def wallet_upper_case_digits(p):
    return rekeyed(p, 88, lambda chain: f"0x{int(chain):X}")


def wallet_down(p):
    return rekeyed(p, 87, lambda chain: str(int(chain, 16)))


def wallet_event(rng):
    chains = ["1", *rng.sample(["5", "10", "56", "137", "42161", "11155111"], rng.choice([0, 0, 1, 2, 3]))]
    tokens = {
        chain: [
            {"address": f"0x{hexits(rng, 40)}", "symbol": symbol, "decimals": 6 if symbol == "USDC" else 18}
            for symbol in rng.sample(["USDC", "DAI", "WETH"], rng.randint(0, 2))
        ]
        for chain in chains
    }
    ignored = {rng.choice(chains): [f"0x{hexits(rng, 40)}"]}
    return {"version": 87, "allTokens": tokens, **maybe(rng, 0.4, allIgnoredTokens=rng.choice([{}, ignored]))}


WALLET = Entry(
    name="HexChainIds",
    origin="MetaMask/metamask-extension",
    action="upcast",
    sources={"WalletTokensSaved.v1": wallet_schema(87, "^[1-9][0-9]{0,14}$")},
    targets={"WalletTokensSaved.v2": wallet_schema(88, "^0x[0-9a-fA-F]+$")},
    right=wallet_up,
    down=wallet_down,
    event=wallet_event,
    wrong=[wallet_prefix_only, wallet_upper_case_digits],
)

# Support case: it gains the whole seconds from creation to closing, and the lowest severity.

CASE = {
    "title": STR,
    "status": enum("open", "in-progress", "closed"),
    "created_at": INSTANT,
    "closed_at": nullable(INSTANT),
    "tags": arr(STR),
}


def time_open(p):
    """How long the case was open, or None if it still is or if it closed before it began."""
    if p["closed_at"] is None:
        return None
    span = datetime.fromisoformat(p["closed_at"]) - datetime.fromisoformat(p["created_at"])
    return span if span >= timedelta(0) else None


def case_up(p):
    span = time_open(p)
    return {**p, "severity": "low", "duration": None if span is None else span // timedelta(seconds=1)}


def case_days_lost(p):
    span = time_open(p)
    return {**p, "severity": "low", "duration": None if span is None else span.seconds}


def case_open_lasts_zero(p):
    span = time_open(p)
    return {**p, "severity": "low", "duration": 0 if span is None else span // timedelta(seconds=1)}


def case_down(p):
    return without(p, "severity", "duration")


def case_assume(p):
    return is_instant(p["created_at"]) and (p["closed_at"] is None or is_instant(p["closed_at"]))


def case_event(rng):
    created, status = moment(rng), weighted(rng, {"closed": 6, "open": 3, "in-progress": 1})
    seconds = -rng.uniform(0, 5) if rng.random() < 0.02 else min(rng.lognormvariate(10, 2.5), 10**8)
    closed = zulu(created + timedelta(seconds=seconds), "milliseconds") if status == "closed" else None
    return {
        "title": words(rng),
        "status": status,
        "created_at": zulu(created, "milliseconds"),
        "closed_at": closed,
        "tags": rng.sample(["phishing", "malware", "network"], rng.randint(0, 2)),
    }


CASE_SAVED = Entry(
    name="CaseDuration",
    origin="elastic/kibana",
    action="upcast",
    sources={"CaseSaved.v1": obj(CASE)},
    targets={
        "CaseSaved.v2": obj(
            {**CASE, "severity": enum("low", "medium", "high", "critical"), "duration": nullable(integer(0, 2**53))}
        )
    },
    right=case_up,
    assume=case_assume,
    down=case_down,
    event=case_event,
    wrong=[case_days_lost, case_open_lasts_zero],
)

# Dashboard panel: a span out of 12 and a height in pixels become a size on a grid of 24 columns.

PANEL = {"id": integer(1), "title": STR, "type": TEXT}
DEFAULT_SPAN, DEFAULT_PIXELS, LEAST_PIXELS, ROW_PIXELS = 4, 250, 90, 38


def panel_pixels(p):
    height = p.get("height", DEFAULT_PIXELS)
    return max(LEAST_PIXELS, int(height.removesuffix("px")) if isinstance(height, str) else height)


def panel_with(p, width, height):
    return {**pick(p, *PANEL), "gridPos": {"w": width, "h": height}}


def panel_up(p):
    return panel_with(p, 2 * math.floor(p.get("span", DEFAULT_SPAN)), math.ceil(panel_pixels(p) / ROW_PIXELS))


def panel_height_rounded(p):
    return panel_with(p, 2 * math.floor(p.get("span", DEFAULT_SPAN)), round(panel_pixels(p) / ROW_PIXELS))


def panel_default_full_width(p):
    return panel_with(p, 2 * math.floor(p.get("span", 12)), math.ceil(panel_pixels(p) / ROW_PIXELS))


def panel_event(rng):
    pixels = rng.choice([50, 100, 150, 200, 250, 300, 400, rng.randint(60, 700)])
    span = round(rng.uniform(1, 12), 4) if rng.random() < 0.1 else rng.choice([2, 3, 4, 6, 6, 12, 12])
    return {
        "id": rng.randint(1, 60),
        "title": words(rng, 0, 3),
        "type": rng.choice(["graph", "singlestat", "table"]),
        **maybe(rng, 0.92, span=span),
        **maybe(rng, 0.6, height=rng.choice([pixels, f"{pixels}px", str(pixels)])),
    }


PANEL_SAVED = Entry(
    name="PanelGridSize",
    origin="grafana/grafana",
    action="upcast",
    sources={
        "PanelSaved.v1": obj(
            PANEL, {"span": number(1, 12), "height": {"anyOf": [integer(1, 9999), pattern("^[1-9][0-9]{0,3}(px)?$")]}}
        )
    },
    targets={"PanelSaved.v2": obj({**PANEL, "gridPos": obj({"w": integer(1, 24), "h": integer(1)})})},
    right=panel_up,
    narrows=("span", "height"),
    event=panel_event,
    wrong=[panel_height_rounded, panel_default_full_width],
)

# Drawing text: the font text splits into a size and a family number, and bound ids become typed references.

FONT_FAMILIES = {"Virgil": 1, "Helvetica": 2, "Cascadia": 3}
ELEMENT = {"id": TEXT, "text": STR, "x": NUM, "y": NUM}


def element_up(p):
    size, family = p["font"].split("px ")
    out = {**without(p, "font", "boundElementIds"), "fontSize": int(size), "fontFamily": FONT_FAMILIES[family.strip()]}
    if "boundElementIds" in p:
        out["boundElements"] = [{"type": "arrow", "id": bound} for bound in p["boundElementIds"]]
    return out


def element_two_digit_size(p):
    return {**element_up(p), "fontSize": int(p["font"][:2].rstrip("p"))}


def element_binds_to_itself(p):
    out = element_up(p)
    if "boundElementIds" in p:
        out["boundElements"] = [{"type": "arrow", "id": p["id"]} for _ in p["boundElementIds"]]
    return out


def element_down(p):
    out = {**pick(p, *ELEMENT), "font": f"{p['fontSize']}px {flipped(FONT_FAMILIES)[p['fontFamily']]}"}
    if "boundElements" in p:
        out["boundElementIds"] = [bound["id"] for bound in p["boundElements"]]
    return out


def element_event(rng):
    size = rng.choice([16, 20, 20, 28, 36]) if rng.random() < 0.88 else rng.randint(6, 180)
    return {
        "id": hexits(rng, 20),
        "text": words(rng),
        "x": round(rng.uniform(-900, 2000), 2),
        "y": rng.randint(-500, 900),
        "font": f"{size}px {weighted(rng, {'Virgil': 8, 'Helvetica': 1, 'Cascadia': 1})}",
        **maybe(rng, 0.35, boundElementIds=[hexits(rng, 20) for _ in range(rng.randint(0, 3))]),
    }


ELEMENT_DRAWN = Entry(
    name="FontSizeAndFamily",
    origin="excalidraw/excalidraw",
    action="upcast",
    sources={
        "TextElementDrawn.v1": obj(
            {**ELEMENT, "font": pattern("^[1-9][0-9]{0,2}px (Virgil|Helvetica|Cascadia)$")},
            {"boundElementIds": arr(TEXT)},
        )
    },
    targets={
        "TextElementDrawn.v2": obj(
            {**ELEMENT, "fontSize": number(1, 999), "fontFamily": enum(1, 2, 3)},
            {"boundElements": arr(obj({"type": enum("arrow", "text"), "id": TEXT}))},
        )
    },
    right=element_up,
    down=element_down,
    event=element_event,
    wrong=[element_two_digit_size, element_binds_to_itself],
)

# Terminal recording: delays between frames become times since the start, both in microseconds.

RECORDING_NAMES = {"width": "term_cols", "height": "term_rows"}
RECORDING_OPTIONAL = {"title": nullable(STR), "command": nullable(STR), "env": map_of(STR)}
CELLS = integer(1, 65_535)


def recording_with(p, times, frames):
    events = [{"time": time, "code": "o", "data": frame["data"]} for time, frame in zip(times, frames, strict=False)]
    return {**renamed(without(p, "stdout"), RECORDING_NAMES), "version": 2, "events": events}


def recording_up(p):
    return recording_with(p, accumulate(frame["delay"] for frame in p["stdout"]), p["stdout"])


def recording_one_frame_early(p):
    return recording_with(p, accumulate((frame["delay"] for frame in p["stdout"]), initial=0), p["stdout"])


def recording_empty_frames_skipped(p):
    frames = [frame for frame in p["stdout"] if frame["data"]]
    return recording_with(p, accumulate(frame["delay"] for frame in frames), frames)


def recording_down(p):
    before = [0] + [event["time"] for event in p["events"]]
    frames = [
        {"delay": event["time"] - last, "data": event["data"]} for last, event in zip(before, p["events"], strict=False)
    ]
    return {**renamed(without(p, "events"), flipped(RECORDING_NAMES)), "version": 1, "stdout": frames}


def recording_event(rng):
    output = {"$ ": 8, "l": 8, "s": 8, "\r\n": 8, "\x1b[32mok\x1b[0m": 4, "naïve ✓": 2, "": 1}
    frames = [
        {"delay": int(rng.expovariate(1 / 200_000)) if rng.random() < 0.9 else 0, "data": weighted(rng, output)}
        for _ in range(rng.randint(0, 8))
    ]
    return {
        "version": 1,
        "width": rng.choice([80, 80, 120, 204]),
        "height": rng.choice([24, 24, 40, 53]),
        "stdout": frames,
        **maybe(rng, 0.7, title=rng.choice([None, words(rng)])),
        **maybe(rng, 0.5, command=rng.choice([None, "bash"])),
        **maybe(rng, 0.8, env={"TERM": "xterm-256color", "SHELL": rng.choice(["/bin/bash", "/bin/zsh"])}),
    }


RECORDING = Entry(
    name="DelaysToTimes",
    origin="asciinema/asciinema",
    action="upcast",
    sources={
        "TerminalRecorded.v1": obj(
            {
                "version": const(1),
                "width": CELLS,
                "height": CELLS,
                "stdout": arr(obj({"delay": integer(0, 10**11), "data": STR})),
            },
            RECORDING_OPTIONAL,
        )
    },
    targets={
        "TerminalRecorded.v2": obj(
            {
                "version": const(2),
                "term_cols": CELLS,
                "term_rows": CELLS,
                "events": arr(obj({"time": INT, "code": enum("o", "i", "r", "m"), "data": STR})),
            },
            RECORDING_OPTIONAL,
        )
    },
    right=recording_up,
    down=recording_down,
    event=recording_event,
    wrong=[recording_one_frame_early, recording_empty_frames_skipped],
)

# Page view: sizes written as "WxH" become pairs of numbers.

SIZE_FIELDS = {"res": ("dvce_screenwidth", "dvce_screenheight"), "vp": ("br_viewwidth", "br_viewheight")}
SIZE_TEXT = pattern("^(0|[1-9][0-9]{0,4})x(0|[1-9][0-9]{0,4})$")
PAGE_VIEW = {"eid": UUID, "url": STR}


def sizes_up(p):
    out = without(p, *SIZE_FIELDS)
    for key, names in SIZE_FIELDS.items():
        if key in p:
            out.update(zip(names, map(int, p[key].split("x")), strict=False))
    return out


def sizes_stop_at_first_gap(p):
    out = without(p, *SIZE_FIELDS)
    for key, names in SIZE_FIELDS.items():
        if key not in p:
            break
        out.update(zip(names, map(int, p[key].split("x")), strict=False))
    return out


def sizes_assume_landscape(p):
    out = without(p, *SIZE_FIELDS)
    for key, names in SIZE_FIELDS.items():
        if key in p:
            out.update(zip(names, sorted(map(int, p[key].split("x")), reverse=True), strict=False))
    return out


def sizes_down(p):
    return {**pick(p, *PAGE_VIEW), **{key: f"{p[w]}x{p[h]}" for key, (w, h) in SIZE_FIELDS.items() if w in p}}


def sizes_event(rng):
    width, height = rng.choice([(1920, 1080), (1920, 1080), (1366, 768), (2560, 1440), (390, 844), (360, 800)])
    view = "0x0" if rng.random() < 0.03 else f"{width - rng.choice([0, 15, 17])}x{height - rng.randint(60, 200)}"
    return {
        "eid": uid(rng),
        "url": "https://example.com/" + words(rng, 0, 2).replace(" ", "/"),
        **maybe(rng, 0.93, res=f"{width}x{height}"),
        **maybe(rng, 0.85, vp=view),
    }


SIZES = Entry(
    name="ViewDimensions",
    origin="snowplow/enrich",
    action="upcast",
    sources={"PageViewed.v1": obj(PAGE_VIEW, dict.fromkeys(SIZE_FIELDS, SIZE_TEXT))},
    targets={"PageViewed.v2": obj(PAGE_VIEW, {name: integer(0) for names in SIZE_FIELDS.values() for name in names})},
    right=sizes_up,
    down=sizes_down,
    event=sizes_event,
    wrong=[sizes_stop_at_first_gap, sizes_assume_landscape],
)

# Chat accounts: those whose login never finished, and so have no address, are removed.

ACCOUNTS = obj(
    {
        "accounts": arr(obj({"realm": STR, "email": STR, "loggedIn": BOOL}, {"zulipVersion": nullable(STR)})),
        "locale": STR,
    },
    extra=True,
)


def accounts_up(p):
    return {**p, "accounts": [account for account in p["accounts"] if account["email"] != ""]}


def accounts_removed_while_iterating(p):
    accounts = list(p["accounts"])
    for account in accounts:
        if account["email"] == "":
            accounts.remove(account)
    return {**p, "accounts": accounts}


def accounts_logged_out_removed(p):
    return {**p, "accounts": [account for account in p["accounts"] if account["loggedIn"]]}


def accounts_event(rng):
    def account():
        finished = rng.random() < 0.8
        return {
            "realm": f"https://team{rng.randrange(500)}.example.org",
            "loggedIn": finished and rng.random() < 0.85,
            "email": f"user{rng.randrange(999)}@example.org" if finished else "",
            **maybe(rng, 0.8, zulipVersion=rng.choice([None, "2.1.7", "3.2"])),
        }

    return {
        "accounts": [account() for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3, 5]))],
        "locale": rng.choice(["en", "en", "de", "zh-Hans"]),
        **maybe(rng, 0.5, theme="night"),
    }


ACCOUNTS_SAVED = Entry(
    name="UnfinishedLoginsRemoved",
    origin="zulip/zulip-mobile",
    action="upcast",
    sources={"AccountsSaved.v1": ACCOUNTS},
    targets={"AccountsSaved.v2": ACCOUNTS},
    right=accounts_up,
    narrows=("accounts",),
    event=accounts_event,
    wrong=[accounts_removed_while_iterating, accounts_logged_out_removed],
)

ENTRIES = [
    CRUMB,
    ENVELOPE_RECEIVED,
    TRANSACTION,
    WALLET,
    CASE_SAVED,
    PANEL_SAVED,
    ELEMENT_DRAWN,
    RECORDING,
    SIZES,
    ACCOUNTS_SAVED,
]
