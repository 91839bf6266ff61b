"""Write an index of the SpamAssassin public corpus, in the order of arrival."""

import argparse
import math
from email.parser import BytesHeaderParser
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path

LABELS = {
    "easy_ham": "ham",
    "easy_ham_2": "ham",
    "hard_ham": "ham",
    "spam": "spam",
    "spam_2": "spam",
}


def arrival(path: Path) -> float:
    """The sender chooses `Date`, and spam lies in it, so the receiver's stamps come first."""
    header = BytesHeaderParser().parsebytes(path.read_bytes())
    received = [str(value).rpartition(";")[2] for value in header.get_all("Received", [])]
    envelope = " ".join((header.get_unixfrom() or "").split()[2:])
    for text in [*received, envelope, str(header["Date"])]:
        if (date := parsedate_tz(text)) and date[0] <= 9999:
            return mktime_tz(date)
    return math.inf


def index_lines(corpus: Path) -> list[str]:
    # Messages are named NUMBER.MD5. Each folder also has `cmds`, a script that renamed them.
    paths = [path for folder in LABELS for path in (corpus / folder).glob("[0-9]*.*")]
    paths.sort(key=lambda path: (arrival(path), path))
    return [f"{LABELS[path.parent.name]} {path.relative_to(corpus)}\n" for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds {', '.join(LABELS)}")
    corpus = parser.parse_args().folder
    if missing := [folder for folder in LABELS if not (corpus / folder).is_dir()]:
        parser.error(f"{corpus} lacks {', '.join(missing)}; unpack all five archives there")
    lines = index_lines(corpus)
    (corpus / "index").write_text("".join(lines), encoding="utf-8")
    print(f"{corpus / 'index'}: {len(lines)} messages")


if __name__ == "__main__":
    main()
