"""Rewrites what stands between `<!-- make docs: NAME -->` and `<!-- end -->` in the docs."""

import re
import sys
from pathlib import Path

from devtools.doc_tables import TABLES
from recsys_stream.errors import RecsysError

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_GENERATED = re.compile(r"(<!-- make docs: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def brought_up_to_date(text: str) -> str:
    return _GENERATED.sub(lambda found: f"{found[1]}\n{TABLES[found[2]]()}\n{found[3]}", text)


def main() -> None:
    try:
        for page in PAGES:
            page.write_text(brought_up_to_date(page.read_text("utf-8")), "utf-8")
    except RecsysError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
