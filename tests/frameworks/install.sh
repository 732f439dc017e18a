#!/bin/sh
# Installs what the tests of real frameworks and libraries need besides the dev group. Usage: install.sh [PYTHON]
# Needs Node.js with npm, and a C++ compiler where npm has no ready build of sqlite3.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
python=${1:-$here/../../.venv/bin/python}

install() {
    "$python" -m pip --version >/dev/null 2>&1 || "$python" -m ensurepip
    "$python" -m pip install --quiet --no-deps "$@"
}

# Protean's client for Message DB asks for psycopg2, which would overwrite the psycopg2-binary that is there.
if ! "$python" -c "import message_db" 2>/dev/null; then
    install "message-db-py>=0.3.4"
fi

# python-event-sourcery cannot be imported with SQLAlchemy 2.1, so its application gets 2.0 from a folder of its own.
if [ ! -d "$here/.venv-sqlalchemy-2.0" ]; then
    install --target "$here/.venv-sqlalchemy-2.0" "sqlalchemy>=2.0.36,<2.1"
fi

if [ ! -d "$here/.venv-eventsourcing-sqlalchemy" ]; then
    install --target "$here/.venv-eventsourcing-sqlalchemy" "eventsourcing-sqlalchemy~=1.0.1" sqlalchemy-utils "sqlalchemy<2.1"
fi

# eventsourcing-django needs an earlier release of eventsourcing, so it also tests those.
with_django() {
    [ -d "$here/.venv-django-$1" ] ||
        install --target "$here/.venv-django-$1" "eventsourcing~=$1.5" "eventsourcing-django==$2" "django~=5.1.0" asgiref sqlparse
}
with_django 9.3 0.4
with_django 9.4 0.6

# pandas is compiled, so each Python has a copy of its own.
pandas="$here/.venv-pandas-$("$python" -c "import sys; print(sys.implementation.cache_tag)")"
[ -d "$pandas" ] || install --target "$pandas" pandas numpy python-dateutil six tzdata

cd "$here"
if ! cmp -s package-lock.json node_modules/.installed; then
    npm ci --ignore-scripts
    npm_config_build_from_source=true JOBS=max npm rebuild sqlite3
    node -e "require('sqlite3')" --input-type=commonjs
    cp package-lock.json node_modules/.installed
fi
