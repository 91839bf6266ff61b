"""Mail server config for a milter listener."""

from nbfilter.frontends.settings import Listener, parse_address


def postfix(listener: Listener) -> str:
    address = parse_address(listener.listen)
    if isinstance(address, str):
        # smtpd may be confined to the queue directory; a relative path works either way.
        return f"# main.cf\nsmtpd_milters = unix:{address.removeprefix('/var/spool/postfix/')}\n"
    host, port = address
    return f"# main.cf\nsmtpd_milters = inet:{f'[{host}]' if ':' in host else host}:{port}\n"
