"""Steps 11 to 20: shops, ledgers, public services and analytics."""

from datetime import timedelta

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

# Item added to an order: a bare price becomes an amount with a currency.

ORDER_ITEM = {"orderId": UUID, "productId": STR, "productName": STR, "quantity": integer(1, 999)}


def money_up(p):
    return {**p, "price": {"amount": p["price"], "currency": "USD"}}


def money_in_euros(p):
    return {**p, "price": {"amount": p["price"], "currency": "EUR"}}


def money_read_as_integer(p):
    return {**p, "price": {"amount": int(p["price"]), "currency": "USD"}}


def money_down(p):
    return {**p, "price": p["price"]["amount"]}


def money_event(rng):
    name, price = rng.choice([("Espresso", 3), ("Latte", 4.5), ("Cold brew", 4.95), ("Beans, 1 kg", 28.99)])
    return {
        "orderId": uid(rng),
        "productId": uid(rng),
        "productName": name,
        "quantity": weighted(rng, {1: 12, 2: 5, 3: 2, 12: 1}),
        "price": 0 if rng.random() < 0.03 else price,
    }


MONEY = Entry(
    name="PriceAsMoney",
    origin="milehimikey/coffee-shop",
    action="upcast",
    sources={"ItemAddedToOrder.v1": obj({**ORDER_ITEM, "price": number(0, 100_000)})},
    targets={
        "ItemAddedToOrder.v2": obj({**ORDER_ITEM, "price": obj({"amount": NUM, "currency": pattern("^[A-Z]{3}$")})})
    },
    right=money_up,
    down=money_down,
    event=money_event,
    wrong=[money_in_euros, money_read_as_integer],
)

# Refunds are now called returns.

RETURN_NAMES = {"refund_id": "return_id", "refundable_products": "returnable_products"}
RETURN_LINES = arr(obj({"product_id": UUID, "quantity": integer(0)}))


def return_up(p):
    return renamed(p, RETURN_NAMES)


def return_second_rename_missed(p):
    return renamed(p, {"refund_id": "return_id"})


def return_id_from_order(p):
    return {**renamed(p, RETURN_NAMES), "return_id": p["order_id"]}


def return_down(p):
    return renamed(p, flipped(RETURN_NAMES))


def return_assume(p):
    return not any(new in p for new in RETURN_NAMES.values())


def return_event(rng):
    lines = [{"product_id": uid(rng), "quantity": rng.randint(1, 5)} for _ in range(rng.randint(0, 4))]
    return {"refund_id": uid(rng), "order_id": uid(rng), **maybe(rng, 0.85, refundable_products=lines)}


RETURN = Entry(
    name="RefundToReturn",
    origin="RailsEventStore/ecommerce",
    action="upcast",
    sources={
        "DraftReturnCreated.v1": obj(
            {"refund_id": UUID, "order_id": UUID}, {"refundable_products": RETURN_LINES}, extra=True
        )
    },
    targets={
        "DraftReturnCreated.v2": obj(
            {"return_id": UUID, "order_id": UUID}, {"returnable_products": RETURN_LINES}, extra=True
        )
    },
    right=return_up,
    assume=return_assume,
    down=return_down,
    event=return_event,
    wrong=[return_second_rename_missed, return_id_from_order],
)

# Profile created: addresses are stored in lower case.

PROFILE = obj({"profileId": UUID, "email": {"type": "string", "format": "email"}}, {"handle": STR}, extra=True)


def email_up(p):
    return {**p, "email": p["email"].lower()}


def email_domain_only(p):
    local, at, domain = p["email"].rpartition("@")
    return {**p, "email": local + at + domain.lower()}


def email_lowers_every_field(p):
    return {key: value.lower() if isinstance(value, str) else value for key, value in p.items()}


def email_event(rng):
    local = rng.choice(["info", "Sales", "team.north", "OFFICE", "news+Shop", "user"]) + str(rng.randrange(500))
    domain = weighted(rng, {"example.com": 8, "example.org": 4, "Example.COM": 1})
    return {
        "profileId": uid(rng),
        "email": f"{local}@{domain}",
        **maybe(rng, 0.5, handle=words(rng, 1, 2).title().replace(" ", "")),
    }


EMAIL = Entry(
    name="EmailLowerCased",
    origin="patchlevel/event-sourcing",
    action="upcast",
    sources={"ProfileCreated.v1": PROFILE},
    targets={"ProfileCreated.v2": PROFILE},
    right=email_up,
    narrows=("email",),
    event=email_event,
    wrong=[email_domain_only, email_lowers_every_field],
)

# Tokens burned: the single receipt becomes a list of burns.

U256 = pattern("^0x[0-9a-f]{1,64}$")
BURN = {"receipt_id": U256, "shares_burned": U256}
BURN_TRANSACTION = {
    "issuer_request_id": STR,
    "tx_hash": pattern("^0x[0-9a-f]{64}$"),
    "gas_used": integer(0),
    "block_number": integer(1),
    "burned_at": INSTANT,
}


def burns_up(p):
    old = p["TokensBurned"]
    return {"TokensBurned": {**without(old, *BURN), "burns": [pick(old, *BURN)]}}


def burns_skip_receipt_zero(p):
    old = p["TokensBurned"]
    burns = [pick(old, *BURN)] if int(old["receipt_id"], 16) else []
    return {"TokensBurned": {**without(old, *BURN), "burns": burns}}


def burns_forget_dust(p):
    old = p["TokensBurned"]
    return {"TokensBurned": {**pick(old, *BURN_TRANSACTION), "burns": [pick(old, *BURN)]}}


def burns_down(p):
    new = p["TokensBurned"]
    return {"TokensBurned": {**without(new, "burns"), **new["burns"][0]}}


def burns_event(rng):
    return {
        "TokensBurned": {
            "issuer_request_id": f"red-{hexits(rng, 8)}",
            "tx_hash": f"0x{hexits(rng, 64)}",
            "receipt_id": hex(rng.randrange(60)),
            "shares_burned": hex(rng.randint(1, 50_000) * 10**16),
            "gas_used": rng.randint(21_000, 400_000),
            "block_number": rng.randint(10**7, 4 * 10**7),
            "burned_at": zulu(moment(rng)),
            **maybe(rng, 0.6, dust_returned=hex(rng.choice([0, rng.randrange(10**9)]))),
        }
    }


BURNS = Entry(
    name="BurnList",
    origin="ST0x-Technology/st0x.issuance",
    action="upcast",
    sources={"TokensBurned.v1": obj({"TokensBurned": obj({**BURN_TRANSACTION, **BURN}, {"dust_returned": U256})})},
    targets={
        "TokensBurned.v2": obj(
            {"TokensBurned": obj({**BURN_TRANSACTION, "burns": arr(obj(BURN))}, {"dust_returned": U256})}
        )
    },
    right=burns_up,
    down=burns_down,
    event=burns_event,
    wrong=[burns_skip_receipt_zero, burns_forget_dust],
)

# User created: everyone from before roles existed is a collaborator.

USER = {"id": UUID, "email": STR, "date": STR}
USER_OPTIONAL = {"name": nullable(STR), "picture": nullable(STR)}


def role_up(p):
    return {**p, "role": "collaborator", "version": 2}


def role_owner(p):
    return {**p, "role": "owner", "version": 2}


def role_stamp_not_raised(p):
    return {"role": "collaborator", "version": 2, **p}


def role_down(p):
    return {**without(p, "role"), "version": 1}


def role_event(rng):
    return {
        "id": uid(rng),
        "email": f"member{rng.randrange(9999)}@example.org",
        "version": 1,
        "date": moment(rng).replace(tzinfo=None).isoformat(),
        **maybe(rng, 0.7, name=rng.choice([None, words(rng, 1, 2)])),
        **maybe(rng, 0.4, picture=rng.choice([None, f"https://img.example.org/{hexits(rng, 12)}.png"])),
    }


ROLE = Entry(
    name="DefaultRole",
    origin="pixelcities/mycelium",
    action="upcast",
    sources={"UserCreated.v1": obj({**USER, "version": const(1)}, USER_OPTIONAL)},
    targets={"UserCreated.v2": obj({**USER, "version": integer(1), "role": STR}, USER_OPTIONAL)},
    right=role_up,
    down=role_down,
    event=role_event,
    wrong=[role_owner, role_stamp_not_raised],
)

# A cart and its first product, written by one command, become one event.

PRICED_ITEM = obj(
    {
        "ProductItem": obj({"ProductId": UUID, "Quantity": integer(1, 9999)}),
        "UnitPrice": number(0, 1_000_000),
    }
)
CART = {"ShoppingCartId": UUID, "ClientId": UUID}


def cart_merge(opened, added):
    return {**opened, "ProductItems": [added["ProductItem"]]}


def cart_quantity_one(opened, added):
    priced = added["ProductItem"]
    item = {"ProductId": priced["ProductItem"]["ProductId"], "Quantity": 1}
    return {**opened, "ProductItems": [{"ProductItem": item, "UnitPrice": priced["UnitPrice"]}]}


def cart_line_total_as_price(opened, added):
    priced = added["ProductItem"]
    total = round(priced["UnitPrice"] * priced["ProductItem"]["Quantity"], 2)
    return {**opened, "ProductItems": [{**priced, "UnitPrice": total}]}


def cart_down(p):
    return [pick(p, *CART), {"ShoppingCartId": p["ShoppingCartId"], "ProductItem": p["ProductItems"][0]}]


def cart_assume(opened, added):
    return opened["ShoppingCartId"] == added["ShoppingCartId"]


def cart_event(rng):
    cart = uid(rng)
    item = {"ProductId": uid(rng), "Quantity": weighted(rng, {1: 14, 2: 3, 3: 2, 10: 1})}
    return [
        {"ShoppingCartId": cart, "ClientId": uid(rng)},
        {"ShoppingCartId": cart, "ProductItem": {"ProductItem": item, "UnitPrice": rng.randint(49, 29_999) / 100}},
    ]


CART_OPENED = Entry(
    name="CartWithProducts",
    origin="oskardudycz/EventSourcing.NetCore",
    action="merge",
    sources={
        "ShoppingCartInitialized.v1": obj(CART),
        "ProductItemAddedToShoppingCart.v1": obj({"ShoppingCartId": UUID, "ProductItem": PRICED_ITEM}),
    },
    targets={"ShoppingCartInitializedWithProducts.v1": obj({**CART, "ProductItems": arr(PRICED_ITEM)})},
    right=cart_merge,
    assume=cart_assume,
    down=cart_down,
    event=cart_event,
    wrong=[cart_quantity_one, cart_line_total_as_price],
)

# Customer registered: four address fields move into a shipping address.

ADDRESS = {"street": STR, "city": STR, "zipCode": nullable(STR), "country": STR}


def address_up(p):
    return {"name": p["name"], "shippingAddress": pick(p, *ADDRESS)}


def address_key_misspelt(p):
    return {"name": p["name"], "shippingAddress": {**pick(p, *ADDRESS), "zipCode": p.get("zipcode")}}


def address_also_billing(p):
    return {"name": p["name"], "shippingAddress": pick(p, *ADDRESS), "billingAddress": pick(p, *ADDRESS)}


def address_down(p):
    return {"name": p["name"], **p["shippingAddress"]}


def address_event(rng):
    city, code, country = rng.choice(
        [
            ("Uppsala", "753 20", "SE"),
            ("Boston", "02110", "US"),
            ("Zürich", "8001", "CH"),
            ("Leeds", "LS1 4AP", "GB"),
            ("Hong Kong", None, "HK"),
        ]
    )
    return {
        "name": words(rng, 1, 2).title() + " Ltd",
        "street": f"{rng.randint(1, 300)} {words(rng, 1, 1)} road",
        "city": city,
        "zipCode": code,
        "country": country,
    }


CUSTOMER = Entry(
    name="ShippingAddress",
    origin="akka/akka",
    action="upcast",
    sources={"CustomerRegistered.v1": obj({"name": STR, **ADDRESS})},
    targets={
        "CustomerRegistered.v2": obj({"name": STR, "shippingAddress": obj(ADDRESS)}, {"billingAddress": obj(ADDRESS)})
    },
    right=address_up,
    down=address_down,
    event=address_event,
    wrong=[address_key_misspelt, address_also_billing],
)

# Employment history: "active" becomes its opposite, "deactivated", two lists down.


def employment_schema(flag):
    job = obj({"ansattFom": DATE, "ansattTom": nullable(DATE), flag: BOOL})
    history = arr(obj({"id": UUID, "arbeidsforhold": arr(job)}))
    return obj({"organisasjonsnummer": pattern("^[0-9]{9}$"), "arbeidsforholdhistorikk": history})


def each_job(p, change):
    history = [
        {**item, "arbeidsforhold": [change(job) for job in item["arbeidsforhold"]]}
        for item in p["arbeidsforholdhistorikk"]
    ]
    return {**p, "arbeidsforholdhistorikk": history}


def employment_up(p):
    return each_job(p, lambda job: {**without(job, "erAktivt"), "deaktivert": not job["erAktivt"]})


def employment_not_negated(p):
    return each_job(p, lambda job: {**without(job, "erAktivt"), "deaktivert": job["erAktivt"]})


def employment_ended_is_deactivated(p):
    return each_job(
        p,
        lambda job: {
            **without(job, "erAktivt"),
            "deaktivert": not job["erAktivt"] or job["ansattTom"] is not None,
        },
    )


def employment_down(p):
    return each_job(p, lambda job: {**without(job, "deaktivert"), "erAktivt": not job["deaktivert"]})


def employment_event(rng):
    def job():
        start = moment(rng).date()
        end = str(start + timedelta(days=rng.randint(1, 900))) if rng.random() < 0.3 else None
        return {"ansattFom": str(start), "ansattTom": end, "erAktivt": rng.random() < 0.9}

    history = [
        {"id": uid(rng), "arbeidsforhold": [job() for _ in range(rng.randint(1, 3))]} for _ in range(rng.randint(0, 3))
    ]
    return {"organisasjonsnummer": str(rng.randint(8 * 10**8, 10**9 - 1)), "arbeidsforholdhistorikk": history}


EMPLOYMENT = Entry(
    name="ActiveToDeactivated",
    origin="navikt/helse-spleis",
    action="upcast",
    sources={"EmploymentHistorySaved.v1": employment_schema("erAktivt")},
    targets={"EmploymentHistorySaved.v2": employment_schema("deaktivert")},
    right=employment_up,
    down=employment_down,
    event=employment_event,
    wrong=[employment_not_negated, employment_ended_is_deactivated],
)

# Legacy analytics capsule: it gains a schema address and a stream, and the user agent moves under the headers.

SCHEMA_VERSIONS = {"MediaWikiPingback": "1.0.0", "Test": "1.2.0"}
CAPSULE = {"schema": enum(*SCHEMA_VERSIONS), "revision": INT, "wiki": STR, "event": {"type": "object"}, "dt": INSTANT}


def capsule_up(p):
    name = p["schema"]
    out = {
        **without(p, "userAgent"),
        "$schema": f"/analytics/legacy/{name.lower()}/{SCHEMA_VERSIONS[name]}",
        "meta": {"stream": f"eventlogging_{name}"},
        "client_dt": p["dt"],
    }
    if "userAgent" in p:
        out["http"] = {"request_headers": {"user-agent": p["userAgent"]}}
    return out


def capsule_stream_lower_cased(p):
    return {**capsule_up(p), "meta": {"stream": f"eventlogging_{p['schema'].lower()}"}}


def capsule_fixed_version(p):
    return {**capsule_up(p), "$schema": f"/analytics/legacy/{p['schema'].lower()}/1.0.0"}


def capsule_down(p):
    out = without(p, "$schema", "meta", "client_dt", "http")
    if "http" in p:
        out["userAgent"] = p["http"]["request_headers"]["user-agent"]
    return out


def capsule_event(rng):
    release = f"1.{rng.randint(28, 41)}.{rng.randint(0, 9)}"
    if rng.random() < 0.94:
        name, revision = "MediaWikiPingback", rng.choice([15781718, 20104427])
        event = {
            "database": rng.choice(["mysql", "sqlite", "postgres"]),
            "MediaWiki": release,
            "arch": rng.choice([64, 64, 32]),
            **maybe(rng, 0.8, memoryLimit=rng.choice(["128M", "-1"])),
        }
    else:
        name, revision, event = "Test", 15047841, {"OtherMessage": words(rng)}
    return {
        "schema": name,
        "revision": revision,
        "wiki": hexits(rng, 32),
        "event": event,
        "dt": zulu(moment(rng), "milliseconds"),
        **maybe(rng, 0.85, userAgent=f"MediaWiki/{release}"),
    }


CAPSULE_LOGGED = Entry(
    name="EventPlatformCapsule",
    origin="wikimedia/mediawiki-extensions-EventLogging",
    action="upcast",
    sources={"CapsuleLogged.v1": obj(CAPSULE, {"userAgent": STR})},
    targets={
        "CapsuleLogged.v2": obj(
            {**CAPSULE, "$schema": TEXT, "meta": obj({"stream": TEXT}, extra=True), "client_dt": INSTANT},
            {"http": obj({"request_headers": obj({}, {"user-agent": STR}, extra=True)})},
        )
    },
    right=capsule_up,
    down=capsule_down,
    event=capsule_event,
    wrong=[capsule_stream_lower_cased, capsule_fixed_version],
)

# Video seek: the player's names replace the app's. Only a jump of 30 seconds can be a skip; one build mislabelled them.

SEEK_TYPES = {"slide": "onSlideSeek", "skip": "onSkipSeek"}
SEEK = {"code": STR, "old_time": number(0, 86_400), "new_time": number(0, 86_400)}
SKIP_INTERVAL = {"requested_skip_interval": integer(-86_400, 86_400)}


def seek_up(p):
    out = {**renamed(without(p, "seek_type"), {"current_time": "currentTime"}), "type": SEEK_TYPES[p["seek_type"]]}
    if "requested_skip_interval" in p and abs(p["requested_skip_interval"]) != 30:
        out["type"] = "onSlideSeek"
    return out


def seek_forward_skips_only(p):
    out = {**renamed(without(p, "seek_type"), {"current_time": "currentTime"}), "type": SEEK_TYPES[p["seek_type"]]}
    if "requested_skip_interval" in p and p["requested_skip_interval"] != 30:
        out["type"] = "onSlideSeek"
    return out


def seek_loses_time_zero(p):
    out = without(seek_up(p), "currentTime")
    if p.get("current_time"):
        out["currentTime"] = p["current_time"]
    return out


def seek_event(rng):
    old = 0 if rng.random() < 0.1 else round(rng.uniform(0, 900), 2)
    kind = rng.choice(["slide", "skip"])
    jump = rng.choice([-30, -30, 30]) if kind == "skip" and rng.random() < 0.8 else rng.randint(-200, 400)
    return {
        "code": rng.choice(["mobile", hexits(rng, 11)]),
        "old_time": old,
        "new_time": max(0, round(old + jump, 2)),
        "seek_type": kind,
        **maybe(rng, 0.85, requested_skip_interval=jump),
        **maybe(rng, 0.7, current_time=old),
    }


VIDEO = Entry(
    name="VideoSeekType",
    origin="openedx/edx-platform",
    action="upcast",
    sources={
        "VideoPositionChanged.v1": obj(
            {**SEEK, "seek_type": enum(*SEEK_TYPES)}, {**SKIP_INTERVAL, "current_time": number(0, 86_400)}
        )
    },
    targets={
        "VideoPositionChanged.v2": obj(
            {**SEEK, "type": enum(*SEEK_TYPES.values())}, {**SKIP_INTERVAL, "currentTime": number(0, 86_400)}
        )
    },
    right=seek_up,
    narrows=("seek_type",),
    event=seek_event,
    wrong=[seek_forward_skips_only, seek_loses_time_zero],
)

ENTRIES = [MONEY, RETURN, EMAIL, BURNS, ROLE, CART_OPENED, CUSTOMER, EMPLOYMENT, CAPSULE_LOGGED, VIDEO]
