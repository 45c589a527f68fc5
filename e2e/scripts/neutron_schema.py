"""Create Neutron's database at a URL. Its models give the tables faster than its migrations do."""

import sys

import sqlalchemy  # type: ignore[import-not-found]
from neutron.db.migration.models import head


def main() -> None:
    url = sqlalchemy.engine.make_url(sys.argv[1])
    with sqlalchemy.create_engine(url.set(database="")).begin() as server:
        server.execute(sqlalchemy.text(f"CREATE DATABASE {url.database} CHARACTER SET utf8"))
    head.get_metadata().create_all(sqlalchemy.create_engine(url))


if __name__ == "__main__":
    main()
