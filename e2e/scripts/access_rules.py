"""Print each PATH that the rules in FILE allow, as keystonemiddleware matches them.

Usage: access_rules.py FILE PATH...
"""

import importlib
import json
import sys
from pathlib import Path

matches = importlib.import_module("keystonemiddleware.auth_token")._path_matches


def main() -> None:
    rules = json.loads(Path(sys.argv[1]).read_text())
    for path in sys.argv[2:]:
        if any(matches(path, rule["path"]) for rule in rules):
            print(path)


if __name__ == "__main__":
    main()
