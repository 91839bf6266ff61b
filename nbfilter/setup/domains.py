"""Whether the lists of well-known domains can be used."""

from nbfilter.bayes.domains import public_list, read_list
from nbfilter.errors import ConfigError
from nbfilter.setup.diagnosis import Diagnosis, failure


def examine_domains(known_domains: str | None) -> Diagnosis:
    if not (public := public_list()):
        text = "the list of well-known domains is missing or damaged, so more spam gets through"
        return Diagnosis("warn", "domains", text, "install nbfilter again, and restart the daemon")
    text = f"{len(public.known.array):,} are well known"
    try:
        if known_domains:
            text += f", and {known_domains} names {len(read_list(known_domains)):,} hosts"
    except ConfigError as error:
        return failure("domains", error)._replace(state="warn")
    return Diagnosis("ok", "domains", text)
