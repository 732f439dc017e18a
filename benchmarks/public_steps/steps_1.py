"""Steps 1 to 10: event-sourced content systems and Axon."""

from datetime import datetime, timedelta, timezone

from entry import (
    BOOL,
    INSTANT,
    STR,
    TEXT,
    UUID,
    Entry,
    arr,
    enum,
    hexits,
    integer,
    is_instant,
    map_of,
    maybe,
    moment,
    nullable,
    obj,
    pattern,
    pick,
    uid,
    weighted,
    without,
    words,
)

# Booking info: availability loses its fraction of a second, and the label gets a language.

AVAILABILITY = ("availabilityStarts", "availabilityEnds")
BOOKING_CONTACT = {"url": nullable(STR), "phone": nullable(STR), "email": nullable(STR)}


def whole_seconds(text):
    return datetime.fromisoformat(text).isoformat(timespec="seconds") if text else None


def booking_up(p):
    old = p["bookingInfo"]
    info = without(old, "urlLabel")
    for key in AVAILABILITY:
        info[key] = whole_seconds(old.get(key))
    if "urlLabel" in old:
        info["urlLabel"] = {"nl": old["urlLabel"]}
    return {"item_id": p["event_id"], "bookingInfo": info}


def booking_offset_overwritten(p):
    out = booking_up(p)
    for key in AVAILABILITY:
        text = p["bookingInfo"].get(key)
        out["bookingInfo"][key] = text[:19] + "+00:00" if text else None
    return out


def booking_end_from_start(p):
    out = booking_up(p)
    out["bookingInfo"]["availabilityEnds"] = whole_seconds(p["bookingInfo"].get("availabilityStarts"))
    return out


def booking_down(p):
    info = dict(p["bookingInfo"])
    if "urlLabel" in info:
        info["urlLabel"] = info["urlLabel"]["nl"]
    return {"event_id": p["item_id"], "bookingInfo": info}


def booking_assume(p):
    return all(is_instant(text) for text in pick(p["bookingInfo"], *AVAILABILITY).values() if text)


def booking_event(rng):
    info = {
        **maybe(rng, 0.7, url=f"https://tickets.example.org/{rng.randrange(9999)}", urlLabel=words(rng, 1, 2)),
        **maybe(rng, 0.4, phone=rng.choice([f"016 {rng.randrange(10**6):06}", "", None])),
        **maybe(rng, 0.4, email=f"desk{rng.randrange(99)}@example.org"),
    }
    start = moment(rng).astimezone(timezone(timedelta(hours=rng.choice([0, 1, 1, 2, 2]))))
    for key, when in zip(AVAILABILITY, [start, start + timedelta(days=rng.randint(0, 90))], strict=False):
        style = weighted(rng, {"seconds": 5, "milliseconds": 3, "blank": 1, "absent": 2})
        if style == "blank":
            info[key] = rng.choice(["", None])
        elif style != "absent":
            info[key] = when.isoformat(timespec=style)
    return {"event_id": uid(rng), "bookingInfo": info}


BOOKING = Entry(
    name="BookingInfoTimes",
    origin="cultuurnet/udb3-backend",
    action="upcast",
    sources={
        "BookingInfoUpdated.v1": obj(
            {
                "event_id": UUID,
                "bookingInfo": obj(
                    {},
                    {
                        **BOOKING_CONTACT,
                        "urlLabel": TEXT,
                        **{key: {"anyOf": [INSTANT, enum("", None)]} for key in AVAILABILITY},
                    },
                ),
            }
        )
    },
    targets={
        "BookingInfoUpdated.v2": obj(
            {
                "item_id": UUID,
                "bookingInfo": obj(
                    {key: nullable(INSTANT) for key in AVAILABILITY},
                    {**BOOKING_CONTACT, "urlLabel": map_of(TEXT)},
                ),
            }
        )
    },
    right=booking_up,
    assume=booking_assume,
    down=booking_down,
    narrows=("bookingInfo.availabilityStarts", "bookingInfo.availabilityEnds"),
    event=booking_event,
    wrong=[booking_offset_overwritten, booking_end_from_start],
)

# Price info: each tariff name becomes a map from language to name.


def price_schema(name):
    price = {"price": integer(0), "currency": enum("EUR")}
    return obj(
        {
            "item_id": UUID,
            "price_info": obj(
                {"base": obj(price)},
                {
                    "tariffs": arr(obj({"name": name, **price})),
                },
            ),
        }
    )


def tariffs_up(p):
    info = dict(p["price_info"])
    if "tariffs" in info:
        info["tariffs"] = [{**t, "name": {"nl": t["name"]}} for t in info["tariffs"]]
    return {**p, "price_info": info}


def tariffs_in_english(p):
    info = dict(p["price_info"])
    if "tariffs" in info:
        info["tariffs"] = [{**t, "name": {"en": t["name"]}} for t in info["tariffs"]]
    return {**p, "price_info": info}


def tariffs_skip_free(p):
    info = dict(p["price_info"])
    if "tariffs" in info:
        info["tariffs"] = [{**t, "name": {"nl": t["name"]}} for t in info["tariffs"] if t["name"] and t["price"]]
    return {**p, "price_info": info}


def tariffs_down(p):
    info = dict(p["price_info"])
    if "tariffs" in info:
        info["tariffs"] = [{**t, "name": t["name"]["nl"]} for t in info["tariffs"]]
    return {**p, "price_info": info}


def tariffs_event(rng):
    base = 50 * rng.randint(0, 90)
    names = rng.sample(["Studenten", "Senioren", "Kinderen -12", "Leden", "Groepen (10+)"], rng.randint(0, 3))
    tariffs = [
        {"name": n, "price": 0 if rng.random() < 0.1 else rng.randint(0, base), "currency": "EUR"} for n in names
    ]
    info = {"base": {"price": base, "currency": "EUR"}, **maybe(rng, 0.85, tariffs=tariffs)}
    return {"item_id": uid(rng), "price_info": info}


TARIFFS = Entry(
    name="TariffNamesTranslated",
    origin="cultuurnet/udb3-backend",
    action="upcast",
    sources={"PriceInfoUpdated.v1": price_schema(TEXT)},
    targets={"PriceInfoUpdated.v2": price_schema(map_of(TEXT, minProperties=1))},
    right=tariffs_up,
    down=tariffs_down,
    event=tariffs_event,
    wrong=[tariffs_in_english, tariffs_skip_free],
)

# Listing created: the embedded location shrinks to its id, and the main language is Dutch.

LISTING = {"event_id": UUID, "title": TEXT, "event_type": obj({"id": STR, "label": STR})}
LISTING_OPTIONAL = {"theme": nullable(obj({"id": STR, "label": STR})), "publication_date": nullable(INSTANT)}


def listing_up(p):
    return {**p, "location": p["location"]["cdbid"], "main_language": "nl"}


def listing_location_name(p):
    return {**p, "location": p["location"]["name"], "main_language": "nl"}


def listing_forgets_theme(p):
    kept = pick(p, "event_id", "title", "event_type", "publication_date")
    return {**kept, "location": p["location"]["cdbid"], "main_language": "nl"}


def listing_down(p):
    return {**without(p, "main_language"), "location": {"cdbid": p["location"], "name": "", "address": ""}}


def listing_event(rng):
    kind, label = rng.choice([("0.50.4.0.0", "Concert"), ("0.0.0.0.0", "Tentoonstelling"), ("0.50.6.0.0", "Film")])
    address = f"Kerkstraat {rng.randint(1, 200)}, {rng.choice(['3000 Leuven', '9000 Gent', '1000 Brussel'])}"
    return {
        "event_id": uid(rng),
        "title": words(rng).capitalize(),
        "event_type": {"id": kind, "label": label},
        "location": {"cdbid": uid(rng), "name": words(rng, 1, 2).title(), "address": address},
        **maybe(rng, 0.6, theme=rng.choice([None, {"id": "1.8.2.0.0", "label": "Jazz en blues"}])),
        **maybe(rng, 0.3, publication_date=rng.choice([None, moment(rng).isoformat(timespec="seconds")])),
    }


LISTING_CREATED = Entry(
    name="ListingLocationId",
    origin="cultuurnet/udb3-backend",
    action="upcast",
    sources={
        "ListingCreated.v1": obj(
            {**LISTING, "location": obj({"cdbid": UUID, "name": STR, "address": STR})}, LISTING_OPTIONAL
        )
    },
    targets={
        "ListingCreated.v2": obj({**LISTING, "location": STR, "main_language": pattern("^[a-z]{2}$")}, LISTING_OPTIONAL)
    },
    right=listing_up,
    down=listing_down,
    discards=("location.name", "location.address"),
    event=listing_event,
    wrong=[listing_location_name, listing_forgets_theme],
)

# Asset created: an image flag and two sizes become a type and a metadata map.

ASSET = {"assetId": UUID, "fileName": TEXT, "mimeType": STR, "fileSize": integer(0, 2**53), "fileVersion": integer(0)}
ASSET_OPTIONAL = {"slug": STR, "tags": nullable(arr(STR, uniqueItems=True))}
IMAGE_FIELDS = ("isImage", "pixelWidth", "pixelHeight")


def asset_up(p):
    out = {**without(p, *IMAGE_FIELDS), "type": "Unknown", "metadata": {}}
    if p["isImage"] and p["pixelWidth"] is not None and p["pixelHeight"] is not None:
        out.update(type="Image", metadata={"pixelWidth": p["pixelWidth"], "pixelHeight": p["pixelHeight"]})
    return out


def asset_sizes_swapped(p):
    out = {**without(p, *IMAGE_FIELDS), "type": "Unknown", "metadata": {}}
    if p["isImage"] and p["pixelWidth"] is not None and p["pixelHeight"] is not None:
        out.update(type="Image", metadata={"pixelWidth": p["pixelHeight"], "pixelHeight": p["pixelWidth"]})
    return out


def asset_type_from_mime(p):
    return {**asset_up(p), "type": "Image" if p["mimeType"].startswith("image/") else "Unknown"}


def asset_down(p):
    return {
        **without(p, "type", "metadata"),
        "isImage": p["type"] == "Image",
        "pixelWidth": p["metadata"].get("pixelWidth"),
        "pixelHeight": p["metadata"].get("pixelHeight"),
    }


def asset_assume(p):
    """An image has both sizes, and any other file has neither."""
    return p["isImage"] == (p["pixelWidth"] is not None) == (p["pixelHeight"] is not None)


def asset_event(rng):
    mime = weighted(rng, {"image/png": 8, "image/jpeg": 8, "application/pdf": 4, "video/mp4": 1, "image/svg+xml": 1})
    raster = mime in ("image/png", "image/jpeg")
    width, height = rng.choice([(1920, 1080), (64, 64), (rng.randint(1, 6000), rng.randint(1, 4000))])
    name = f"{words(rng, 1, 2)}.{mime.split('/')[1].split('+')[0]}"
    return {
        "assetId": uid(rng),
        "fileName": name,
        "mimeType": mime,
        "fileSize": rng.randint(90, 9_000_000),
        "fileVersion": 0,
        "isImage": raster,
        "pixelWidth": width if raster else None,
        "pixelHeight": height if raster else None,
        **maybe(rng, 0.7, slug=name.replace(" ", "-")),
        **maybe(rng, 0.6, tags=rng.choice([None, [], [hexits(rng, 8), hexits(rng, 8)]])),
    }


ASSET_CREATED = Entry(
    name="AssetMetadata",
    origin="Squidex/squidex",
    action="upcast",
    sources={
        "AssetCreated.v1": obj(
            {**ASSET, "isImage": BOOL, "pixelWidth": nullable(integer(0)), "pixelHeight": nullable(integer(0))},
            ASSET_OPTIONAL,
        )
    },
    targets={
        "AssetCreated.v2": obj(
            {**ASSET, "type": enum("Unknown", "Image", "Audio", "Video"), "metadata": map_of({})}, ASSET_OPTIONAL
        )
    },
    right=asset_up,
    assume=asset_assume,
    down=asset_down,
    event=asset_event,
    wrong=[asset_sizes_swapped, asset_type_from_mime],
)

# API client changed: a flag becomes a permission.

APP = {"appId": STR, "actor": STR}


def app_fields(rng):
    return {"appId": f"{uid(rng)},{words(rng, 1, 1)}", "actor": f"subject:{hexits(rng, 24)}"}


def client_up(p):
    return {**without(p, "isReader"), "permission": "Reader" if p["isReader"] else "Editor"}


def client_branches_swapped(p):
    return {**without(p, "isReader"), "permission": "Editor" if p["isReader"] else "Reader"}


def client_made_developer(p):
    return {**without(p, "isReader"), "permission": "Reader" if p["isReader"] else "Developer"}


def client_down(p):
    return {**without(p, "permission"), "isReader": p["permission"] == "Reader"}


def client_event(rng):
    client = rng.choice(["default", "website", "mobile", "importer"])
    return {**app_fields(rng), "id": client, "isReader": rng.random() < 0.6}


CLIENT = Entry(
    name="ClientPermission",
    origin="Squidex/squidex",
    action="upcast",
    sources={"AppClientChanged.v1": obj({**APP, "id": TEXT, "isReader": BOOL})},
    targets={"AppClientChanged.v2": obj({**APP, "id": TEXT, "permission": enum("Developer", "Editor", "Reader")})},
    right=client_up,
    down=client_down,
    event=client_event,
    wrong=[client_branches_swapped, client_made_developer],
)

# Plan changed: a blank plan id meant a reset, which is now an event of its own.


def plan_split(p):
    if (p["planId"] or "").strip():
        return [("AppPlanChanged.v2", dict(p))]
    return [("AppPlanReset.v1", without(p, "planId"))]


def plan_only_null_resets(p):
    if p["planId"] is not None:
        return [("AppPlanChanged.v2", dict(p))]
    return [("AppPlanReset.v1", without(p, "planId"))]


def plan_always_resets(p):
    events = []
    if (p["planId"] or "").strip():
        events.append(("AppPlanChanged.v2", dict(p)))
    events.append(("AppPlanReset.v1", without(p, "planId")))
    return events


def plan_down(events):
    return {"planId": None, **events[0][1]}


def plan_event(rng):
    plan = weighted(rng, {"basic": 30, "professional": 25, "business_yearly": 15, "free": 10, None: 14, "": 5, " ": 1})
    return {**app_fields(rng), "planId": plan}


PLAN = Entry(
    name="PlanChangedOrReset",
    origin="Squidex/squidex",
    action="split",
    sources={"AppPlanChanged.v1": obj({**APP, "planId": nullable(STR)})},
    targets={"AppPlanChanged.v2": obj({**APP, "planId": STR}), "AppPlanReset.v1": obj(APP)},
    right=plan_split,
    down=plan_down,
    narrows=("planId",),
    event=plan_event,
    wrong=[plan_only_null_resets, plan_always_resets],
)

# Node properties: those that were set to null move to a list of names to unset.

NODE = {"contentStreamId": UUID, "nodeAggregateId": TEXT, "originDimensionSpacePoint": map_of(STR)}


def properties_up(p):
    kept = {name: v for name, v in p["propertyValues"].items() if v["value"] is not None}
    return {**p, "propertyValues": kept, "propertiesToUnset": [n for n in p["propertyValues"] if n not in kept]}


def properties_unset_falsy(p):
    kept = {name: v for name, v in p["propertyValues"].items() if v["value"]}
    return {**p, "propertyValues": kept, "propertiesToUnset": [n for n in p["propertyValues"] if n not in kept]}


def properties_last_unset_only(p):
    kept, unset = {}, []
    for name, v in p["propertyValues"].items():
        if v["value"] is None:
            unset = [name]
        else:
            kept[name] = v
    return {**p, "propertyValues": kept, "propertiesToUnset": unset}


def properties_event(rng):
    samples = {
        "title": (words(rng), "string"),
        "tagName": (rng.choice(["h1", "h2", ""]), "string"),
        "hiddenInMenu": (rng.random() < 0.5, "boolean"),
        "columns": (rng.randint(0, 4), "integer"),
        "keywords": (words(rng, 0, 3).split(), "array"),
    }
    values = {}
    for name in rng.sample(list(samples), rng.choice([1, 1, 1, 2, 3, 5])):
        value, kind = samples[name]
        values[name] = {"value": None if rng.random() < 0.2 else value, "type": kind}
    return {
        "contentStreamId": uid(rng),
        "nodeAggregateId": uid(rng),
        "propertyValues": values,
        "originDimensionSpacePoint": rng.choice([{}, {"language": "de"}, {"language": "en_US"}]),
    }


PROPERTIES = Entry(
    name="PropertiesToUnset",
    origin="neos/neos-development-collection",
    action="upcast",
    sources={"NodePropertiesWereSet.v1": obj({**NODE, "propertyValues": map_of(obj({"value": {}, "type": STR}))})},
    targets={
        "NodePropertiesWereSet.v2": obj(
            {
                **NODE,
                "propertyValues": map_of(obj({"value": {}, "type": STR})),
                "propertiesToUnset": arr(STR),
            }
        )
    },
    # The type is kept for a property that has a value, and dropped for one that is unset.
    right=properties_up,
    narrows=("propertyValues.*.type",),
    event=properties_event,
    wrong=[properties_unset_falsy, properties_last_unset_only],
)

# Recorded command: a placeholder workspace name replaces the content stream id.

COMMAND_CLASSES = ["DisableNodeAggregate", "EnableNodeAggregate", "RemoveNodeAggregate"]


def with_workspace(p, name):
    return {**p, "commandPayload": {**without(p["commandPayload"], "contentStreamId"), "workspaceName": name}}


def workspace_up(p):
    return with_workspace(p, "missing:" + p["commandPayload"].get("contentStreamId", ""))


def workspace_id_from_top_level(p):
    return with_workspace(p, "missing:" + str(p.get("contentStreamId", "")))


def workspace_prints_none(p):
    return with_workspace(p, f"missing:{p['commandPayload'].get('contentStreamId')}")


def workspace_down(p):
    command = without(p["commandPayload"], "workspaceName")
    if stream := p["commandPayload"]["workspaceName"].removeprefix("missing:"):
        command["contentStreamId"] = stream
    return {**p, "commandPayload": command}


def workspace_event(rng):
    command = {
        "nodeAggregateId": uid(rng),
        **maybe(rng, 0.95, contentStreamId=uid(rng)),
        **maybe(rng, 0.8, nodeVariantSelectionStrategy=rng.choice(["allVariants", "allSpecializations"])),
    }
    return {
        "commandClass": rng.choice(COMMAND_CLASSES),
        "commandPayload": command,
        **maybe(rng, 0.8, initiatingUserId=rng.choice(["system", uid(rng)])),
        **maybe(rng, 0.5, initiatingTimestamp=moment(rng).isoformat(timespec="seconds")),
    }


def command_schema(required, optional):
    payload = obj({"nodeAggregateId": TEXT, **required}, {"nodeVariantSelectionStrategy": STR, **optional})
    return obj({"commandClass": STR, "commandPayload": payload}, {"initiatingUserId": STR}, extra=True)


WORKSPACE = Entry(
    name="PlaceholderWorkspace",
    origin="neos/neos-development-collection",
    action="upcast",
    sources={"NodeCommandRecorded.v1": command_schema({}, {"contentStreamId": TEXT})},
    targets={"NodeCommandRecorded.v2": command_schema({"workspaceName": TEXT}, {})},
    right=workspace_up,
    down=workspace_down,
    event=workspace_event,
    wrong=[workspace_id_from_top_level, workspace_prints_none],
)

# Flight delayed: the two airports move into a leg.

AIRPORTS = ["AMS", "LAX", "LON", "CDG", "JFK", "SIN"]
FLIGHT = {"flightId": TEXT, "arrivalTime": STR}
LEG = {"origin": enum(*AIRPORTS), "destination": enum(*AIRPORTS)}


def flight_up(p):
    return {**without(p, *LEG), "leg": {"origin": p["origin"], "destination": p["destination"]}}


def flight_leg_reversed(p):
    return {**without(p, *LEG), "leg": {"origin": p["destination"], "destination": p["origin"]}}


def flight_origin_twice(p):
    return {**without(p, *LEG), "leg": {"origin": p["origin"], "destination": p["origin"]}}


def flight_down(p):
    return {**without(p, "leg"), **p["leg"]}


def flight_event(rng):
    origin, destination = rng.sample(AIRPORTS, 2)
    arrival = moment(rng).replace(tzinfo=None).isoformat()
    return {
        "flightId": f"KL{rng.randint(1, 1999)}",
        "arrivalTime": arrival,
        "origin": origin,
        "destination": destination,
    }


FLIGHT_DELAYED = Entry(
    name="FlightLeg",
    origin="AxonIQ/code-samples",
    action="upcast",
    sources={"FlightDelayed.v1": obj({**FLIGHT, **LEG})},
    targets={"FlightDelayed.v2": obj({**FLIGHT, "leg": obj(LEG)})},
    right=flight_up,
    down=flight_down,
    event=flight_event,
    wrong=[flight_leg_reversed, flight_origin_twice],
)

# Seats adjusted: one event for each passenger in the map.

SEAT_KIND = "PassengerSeatAdjusted.v1"


def seats_split(p):
    return [
        (SEAT_KIND, {"flightId": p["flightId"], "passengerId": passenger, "seatNumber": seat})
        for passenger, seat in p["passengerSeats"].items()
    ]


def seats_share_one_payload(p):
    payload, events = {"flightId": p["flightId"]}, []
    for passenger, seat in p["passengerSeats"].items():
        payload.update(passengerId=passenger, seatNumber=seat)
        events.append((SEAT_KIND, payload))
    return events


def seats_sorted_apart(p):
    seats = p["passengerSeats"]
    return [
        (SEAT_KIND, {"flightId": p["flightId"], "passengerId": passenger, "seatNumber": seat})
        for passenger, seat in zip(sorted(seats), seats.values(), strict=False)
    ]


def seats_down(events):
    seats = {payload["passengerId"]: payload["seatNumber"] for _, payload in events}
    return {"flightId": events[0][1]["flightId"], "passengerSeats": seats}


def seats_event(rng):
    seats = rng.sample(range(1, 300), rng.choice([1, 1, 2, 2, 3, 4, 9]))
    return {"flightId": f"KL{rng.randint(1, 1999)}", "passengerSeats": {uid(rng): seat for seat in seats}}


SEATS = Entry(
    name="SeatPerPassenger",
    origin="AxonIQ/code-samples",
    action="split",
    sources={
        "PassengerSeatsAdjusted.v1": obj({"flightId": TEXT, "passengerSeats": map_of(integer(1, 999), minProperties=1)})
    },
    targets={SEAT_KIND: obj({"flightId": TEXT, "passengerId": STR, "seatNumber": integer(1, 999)})},
    right=seats_split,
    down=seats_down,
    event=seats_event,
    wrong=[seats_share_one_payload, seats_sorted_apart],
)

ENTRIES = [BOOKING, TARIFFS, LISTING_CREATED, ASSET_CREATED, CLIENT, PLAN, PROPERTIES, WORKSPACE, FLIGHT_DELAYED, SEATS]
