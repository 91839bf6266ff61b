"""Client config for a spamd listener."""

from nbfilter.frontends.settings import Listener

_EXIM_ACL = """\
# In the ACL that acl_smtp_data names, before it accepts:
  warn  remove_header = X-Spam-Flag : X-Spam-Status : X-Spam-Level : X-Nbfilter
  warn  !authenticated = *
        spam = nobody:true
        add_header = :at_start:X-Nbfilter: $spam_report
        add_header = :at_start:X-Spam-Level: ${tr{${sg{$spam_bar}{[^+]}{}}}{+}{*}}
        add_header = :at_start:X-Spam-Status: \\
                     ${if match{$spam_report}{^verdict=spam}{Yes}{No}}, score=$spam_score
  warn  condition = ${if match{$spam_report}{^verdict=spam}}
        add_header = :at_start:X-Spam-Flag: YES
  deny  condition = ${if match{$spam_report}{action=reject}}
        message = Message refused as spam
"""


def exim(listener: Listener) -> str:
    address = listener.reached_at
    if not isinstance(address, str):
        host, port = address
        # A colon separates the items of a list, unless the list names another separator.
        address = f"<; {host} {port}" if ":" in host else f"{host} {port}"
    return f"# In the main section:\nspamd_address = {address}\n\n{_EXIM_ACL}"


def spamc(listener: Listener) -> str:
    address = listener.reached_at
    where = f"-U {address}" if isinstance(address, str) else "-d {}\n-p {}".format(*address)
    return f"# /etc/spamassassin/spamc.conf\n{where}\n-s {64 * 2**20}\n"
