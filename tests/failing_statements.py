"""Make a store's statements fail, to stop a command at any point."""

from support import passed

from workbench.errors import WorkbenchError
from workbench.stores.sql.dialects.mysql.connection import MysqlConnection
from workbench.stores.sql.dialects.postgres import Postgres
from workbench.stores.sql.dialects.sqlite import Sqlite


class FailingStatements:
    """Fails the Nth statement on the live store, and all after it, as a lost connection would."""

    def __init__(self, location, monkeypatch):
        self.left = None
        for engine in (Sqlite, Postgres, MysqlConnection):
            for method in ("_execute", "load", "_stream"):
                monkeypatch.setattr(engine, method, self._counting(getattr(engine, method), location))

    def _counting(self, method, location):
        def counted(db, *arguments, **keywords):
            if self.left is not None and db.location == location:
                self.left -= 1
                if self.left < 0:
                    raise WorkbenchError("connection lost")
            return method(db, *arguments, **keywords)

        return counted

    def fails(self, statement, command):
        """Run the command, failing from that statement on. Return whether it got that far."""
        self.left = statement
        try:
            passed(command())
        except WorkbenchError as error:
            assert str(error) == "connection lost"
            return True
        finally:
            self.left = None
        return False
