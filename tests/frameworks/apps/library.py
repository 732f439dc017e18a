"""A Protean domain in three generations: old events; upcasters for them; and no trace of either."""

import json
import os
import sys

from protean import Domain, apply
from protean.fields import Float, Identifier, Integer, String

GENERATION = int(os.environ["GENERATION"])
store = {"provider": "message_db", "database_uri": os.environ["MESSAGE_DB"]}
domain = Domain(name="Library", config={"event_store": store, "snapshot_threshold": 100})


@domain.event(part_of="Member")
class Joined:
    member_id: Identifier()
    name: String()


@domain.event(part_of="Member")
class Fined:
    member_id: Identifier()
    reason: String()
    if GENERATION == 1:
        euros: Float()
    else:
        __version__ = 2
        cents: Integer(required=True)
        rate: Float()


@domain.aggregate(is_event_sourced=True)
class Member:
    member_id: Identifier(identifier=True)
    name: String()
    owed: Integer(default=0)

    @apply
    def joined(self, event: Joined):
        self.member_id, self.name, self.owed = event.member_id, event.name, 0

    @apply
    def fined(self, event: Fined):
        self.owed += round(event.euros * 100) if GENERATION == 1 else event.cents


if GENERATION == 2:

    @domain.upcaster(event_type=Fined, from_version=1, to_version=2)
    class InCents:
        def upcast(self, data):
            return {"cents": round(data.pop("euros") * 100), "rate": 1e-07, **data}


def main(action):
    repository, states = domain.repository_for(Member), {}
    for id in ("m1", "m2"):
        if action == "open":
            member = Member(member_id=id)
            member.raise_(Joined(member_id=id, name="Zoë"))
        else:
            member = repository.get(id)
        if action != "load":
            amount = {"euros": 0.29} if GENERATION == 1 else {"cents": 7}
            member.raise_(Fined(member_id=id, reason="überfällig", **amount))
            repository.add(member)
        states[f"library::member-{id}"] = {"member_id": id, "name": member.name, "owed": member.owed}
    if action == "open":
        domain.create_snapshot(Member, "m2")
    return states


if __name__ == "__main__":
    domain.init(traverse=False)
    with domain.domain_context():
        print(json.dumps(main(sys.argv[1])))
