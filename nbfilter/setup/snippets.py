"""What to paste into the config of Postfix, Exim or spamc, to reach a listener."""

from nbfilter.errors import ConfigError
from nbfilter.protocols.settings import Listener, is_loopback, parse_address

_BEFORE_QUEUE = """\
# master.cf: add the options to the smtpd that takes mail from outside.
smtp      inet  n       -       y       -       -       smtpd
  -o smtpd_proxy_filter={filter}
  -o smtpd_proxy_options=speed_adjust
  -o smtpd_sasl_authenticated_header=yes
"""

_AFTER_QUEUE = """\
# master.cf: add the options to the smtpd that takes mail from outside.
smtp      inet  n       -       y       -       -       smtpd
  -o content_filter=nbfilter:{filter}
  -o receive_override_options=no_address_mappings
  -o smtpd_sasl_authenticated_header=yes
# Add the transport to the filter.
nbfilter  unix  -       -       y       -       10      {protocol}
  -o {protocol}_send_xforward_command=yes
  -o {protocol}_tls_security_level={tls}
{overrides}# Mail that the queue took must fit again, with the filter's headers.
nbfilter-cleanup unix n -       y       -       0       cleanup
  -o message_size_limit=0
"""

_AFTER_REINJECTION = """\
  -o cleanup_service_name=nbfilter-cleanup
  -o message_size_limit=0
"""

_REINJECTION = """\
# Add the smtpd that takes mail back from the filter.
{service} n  -       y       -       -       smtpd
  -o syslog_name=postfix/filtered
  -o mynetworks={filter_hosts}
  -o smtpd_authorized_xforward_hosts=$mynetworks
  -o smtpd_tls_security_level={tls}
  -o smtpd_upstream_proxy_protocol=
  -o smtpd_client_restrictions=
  -o smtpd_helo_restrictions=
  -o smtpd_sender_restrictions=
  -o smtpd_relay_restrictions=permit_mynetworks,reject
  -o smtpd_recipient_restrictions=
  -o smtpd_data_restrictions=
  -o smtpd_end_of_data_restrictions=
  -o smtpd_proxy_filter=
  -o smtpd_milters=
  -o smtpd_milter_maps=
  -o content_filter=
  -o local_header_rewrite_clients=
  -o receive_override_options=no_unknown_recipient_checks{already_done}
"""

_LMTP = """\
# main.cf: for local users, set mailbox_transport in place of virtual_transport.
virtual_transport = lmtp:{filter}
lmtp_send_xforward_command = yes
"""

_EXIM_ACL = """\
# In the ACL that acl_smtp_data names, before it accepts:
  warn  set acl_m_nbfilter_to = ${length_4000:${sg{$recipients}{\\N[^\\w@.,+='-]\\N}{}}}
        set acl_m_nbfilter_login = ${sg{$authenticated_id}{\\N[^\\w@.+='-]\\N}{_}}
        spam = ($acl_m_nbfilter_login),$acl_m_nbfilter_to:true
        !authenticated = *
        # $spam_report outlives a message; an acl_m variable does not.
        set acl_m_nbfilter = $spam_report
        add_header = :at_start:X-Nbfilter: $spam_report
"""

_EXIM_TRIAL = "  warn  remove_header = X-Nbfilter\n"

_EXIM_VERDICT = """\
        add_header = :at_start:X-Spam-Level: ${tr{${sg{$spam_bar}{[^+]}{}}}{+}{*}}
        add_header = :at_start:X-Spam-Status: \\
                     ${if match{$spam_report}{^verdict=spam(?!.*mode=)}{Yes}{No}}, score=$spam_score
  warn  remove_header = X-Spam-Flag : X-Spam-Status : X-Spam-Level : X-Nbfilter
  warn  condition = ${if match{$acl_m_nbfilter}{^verdict=spam(?!.*mode=)}}
        add_header = :at_start:X-Spam-Flag: YES
  deny  condition = ${if match{$acl_m_nbfilter}{action=reject}}
        message = Message refused as spam (id ${if match{$acl_m_nbfilter}{id=([0-9a-f]+)}{$1}})
"""

_QUEUE_DIRECTORY = "/var/spool/postfix"


def postfix(listener: Listener) -> str:
    is_lmtp = listener.protocol == "lmtp"
    if is_lmtp and listener.next_hop_is_lmtp:
        secure = "lmtp_tls_security_level = secure\n" if listener.tls_cert else ""
        return _LMTP.format(filter=endpoint(listener, "inet:")) + secure
    if listener.next_hop_is_lmtp:
        raise ConfigError('Postfix speaks LMTP itself: give the listener protocol = "lmtp"')
    if not listener.after_queue:
        if listener.tls_cert:
            raise ConfigError(
                "Postfix cannot use STARTTLS to a filter before the queue: "
                'remove tls_cert, or set position = "after-queue"'
            )
        return _BEFORE_QUEUE.format(filter=endpoint(listener)) + _reinjection(listener, "")
    if not is_lmtp and listener.listen.startswith("unix:"):
        raise ConfigError(
            "after the queue, Postfix reaches a Unix socket only by LMTP: "
            'set protocol = "lmtp" and next_hop_protocol = "smtp"'
        )
    transport = _AFTER_QUEUE.format(
        filter=endpoint(listener, "inet:" if is_lmtp else "", bracketed=True),
        protocol=listener.protocol,
        tls="secure" if listener.tls_cert else "none",
        overrides="".join(f"  -o {k}={v}\n" for k, v in transport_overrides(listener).items()),
    )
    return transport + _reinjection(listener, ",no_header_body_checks") + _AFTER_REINJECTION


def transport_overrides(listener: Listener) -> dict[str, str]:
    """What main.cf says for outgoing mail would defer, alter or divert mail for the filter."""
    hello = "lhlo" if listener.protocol == "lmtp" else "ehlo"
    values = {"tls_wrappermode": "no", "sasl_auth_enable": "no", "line_length_limit": "0"}
    if hello == "ehlo":
        values["never_send_ehlo"] = "no"
    if is_local(listener):
        # Left empty, these would follow inet_interfaces.
        values |= {"bind_address": "0.0.0.0", "bind_address6": "::"}
    emptied = (
        "tls_policy_maps generic_maps header_checks mime_header_checks nested_header_checks "
        "body_checks reply_filter delivery_status_filter fallback_relay "
        f"discard_{hello}_keywords discard_{hello}_keyword_address_maps"
    )
    values |= dict.fromkeys(emptied.split(), "")
    return {f"{listener.protocol}_{name}": value for name, value in values.items()}


def is_local(listener: Listener) -> bool:
    address = listener.reached_at
    return isinstance(address, str) or is_loopback(address[0])


def milter(listener: Listener) -> str:
    return f"# main.cf\nsmtpd_milters = {endpoint(listener, 'inet:')}\n"


def exim(listener: Listener) -> str:
    address = listener.reached_at
    if not isinstance(address, str):
        host, port = address
        # A colon separates the items of a list, unless the list names another separator.
        address = f"<; {host} {port}" if ":" in host else f"{host} {port}"
    acl = _EXIM_ACL + (_EXIM_TRIAL if listener.trial else _EXIM_VERDICT)
    return f"# In the main section:\nspamd_address = {address}\n\n{acl}"


def spamc(listener: Listener) -> str:
    address = listener.reached_at
    where = f"-U {address}" if isinstance(address, str) else "-d {}\n-p {}".format(*address)
    return f"# /etc/spamassassin/spamc.conf\n{where}\n-s {64 * 2**20}\n"


def endpoint(
    listener: Listener, scheme: str = "", *, bracketed: bool = False, queue: str = _QUEUE_DIRECTORY
) -> str:
    """The listener's address as Postfix writes it."""
    address = listener.reached_at
    if isinstance(address, str):
        # Postfix may be confined to its queue directory; a relative path works either way.
        return f"unix:{address.removeprefix(f'{queue}/')}"
    host, port = address
    return f"{scheme}[{host}]:{port}" if bracketed or ":" in host else f"{scheme}{host}:{port}"


def _reinjection(listener: Listener, already_done: str) -> str:
    address = parse_address(listener.next_hop)
    if isinstance(address, tuple):
        service = f"{listener.next_hop} inet"
    elif address.startswith(public := f"{_QUEUE_DIRECTORY}/public/"):
        service = f"{address.removeprefix(public)} unix"
    else:
        raise ConfigError(f"Postfix cannot listen on {address}: put next_hop in {public}")
    return _REINJECTION.format(
        service=service,
        filter_hosts=_filter_hosts(listener),
        tls="encrypt" if listener.next_hop_tls else "none",
        already_done=already_done,
    )


def _filter_hosts(listener: Listener) -> str:
    """Where mail comes back from. Whoever connects from there may relay."""
    if is_local(listener):
        return "127.0.0.0/8,[::1]"
    host = listener.reached_at[0]
    return f"[{host}]" if ":" in host else host
