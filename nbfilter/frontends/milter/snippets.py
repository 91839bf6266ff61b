"""Mail server config for a milter listener."""

from nbfilter.frontends.settings import Listener
from nbfilter.frontends.smtp.snippets import endpoint


def postfix(listener: Listener) -> str:
    return f"# main.cf\nsmtpd_milters = {endpoint(listener, 'inet:')}\n"
