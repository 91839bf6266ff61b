"""Where `decide` still imports it from."""

from nbfilter.mail.authentication import login_in

__all__ = ["login_in"]
