"""Two applications and a follower on eventsourcing-django. The second generation has no trace of `SoldWithTip`."""

import json
import os
import sys
from urllib.parse import urlsplit

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate
from eventsourcing.system import Follower

GENERATION = int(os.environ["GENERATION"])


class Till(Aggregate):
    def __init__(self):
        self.cents = 0

    class Sold(Aggregate.Event):
        cents: int

        def apply(self, till):
            till.cents += self.cents

    if GENERATION == 1:

        class SoldWithTip(Aggregate.Event):
            cents: int
            tip: int

            def apply(self, till):
                till.cents += self.cents + self.tip


class Shop(Application):
    snapshotting_intervals = {Till: 3}  # noqa: RUF012


class Kiosk(Shop):
    pass


class Audit(Follower):
    seen = 0

    def policy(self, event, processing):
        self.seen += 1


def set_up(location):
    import django
    from django.conf import settings
    from django.core.management import call_command

    url, database = urlsplit(location), {"ENGINE": "django.db.backends.sqlite3", "NAME": location}
    if url.scheme:
        database = {"NAME": url.path[1:], "HOST": url.hostname, "PORT": url.port, "USER": url.username}
        database["ENGINE"] = "django.db.backends.postgresql"
    settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["eventsourcing_django"])
    django.setup()
    call_command("migrate", verbosity=0)
    os.environ["PERSISTENCE_MODULE"] = "eventsourcing_django"


def main(location, action):
    set_up(location)
    result = {}
    for app in (Shop(), Kiosk()):
        if action == "open":
            app.save(till := Till())
            for cents in (100, 200, 300) if app.name == "Shop" else ():
                till.trigger_event(Till.SoldWithTip, cents=cents, tip=1)
                app.save(till)
        till = app.repository.get(app.recorder.select_notifications(1, 1)[0].originator_id)
        if action in ("open", "append"):
            till.trigger_event(Till.Sold, cents=7)
            app.save(till)
        result[app.name] = till.cents
        if action == "follow":
            audit = Audit()
            audit.follow(app.name, app.notification_log)
            audit.pull_and_process(app.name)
            result[app.name] = audit.seen
    return result


if __name__ == "__main__":
    import tills  # so that topics have the module's name

    print(json.dumps(tills.main(*sys.argv[1:])))
