"""The process that reads attachments. It loads the libraries once, and forks for each file.

It ends when the process that started it does.
"""

import encodings.utf_16_le  # noqa: F401, as pypdfium2 needs it when no file can be opened.
import io
import os
import resource
import signal
import socket
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from ctypes import byref, c_int, create_string_buffer
from itertools import islice

import msgspec
import pypdfium2
import pypdfium2.raw as pdfium
from tnefparse import TNEF

from nbfilter.mail import decoding
from nbfilter.mail.attachments import MAX_FILE_BYTES, MAX_SECONDS, Content

MAX_CPU_SECONDS = 1
MAX_MEMORY_BYTES = 256 * 1024 * 1024
_NOBODY = 65534

MAX_FILES = 5
MAX_PDF_PAGES = 3
MAX_PDF_CHARACTERS = 2000
_MAX_PAGE_BYTES = 400 * 1024
_MAX_NESTING = 2
_MAX_LINKS = 50
_MAX_LINK_BYTES = 8192

_PAGES = (".htm", ".html", ".shtml", ".xhtml", ".xht", ".svg")
_FILES = (".pdf", ".zip", "winmail.dat")
_ZIP, _TNEF = b"PK\x03\x04", b"\x78\x9f\x3e\x22"


def serve() -> None:
    """Standard input brings a socket for each file, which carries the file and the answer."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps them.
    control = socket.socket(fileno=0)
    control.setblocking(True)
    control.send(b"!")
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as channel:
            if not os.fork():
                try:
                    control.close()
                    _answer(channel)
                finally:
                    os._exit(0)


def _answer(channel: socket.socket) -> None:
    signal.alarm(MAX_SECONDS)
    _limit(resource.RLIMIT_CPU, MAX_CPU_SECONDS)
    _limit(resource.RLIMIT_DATA, MAX_MEMORY_BYTES)
    _limit(resource.RLIMIT_CORE, 0)
    channel.setblocking(True)
    with channel.makefile("rb") as request:
        encoding = request.readline().strip()
        # Where line ends are part of the content, they are taken as a mailbox stores them.
        data = decoding.decode(request.read().replace(b"\r\n", b"\n"), encoding)
    files = list(islice(_unpack("", data, 0), MAX_FILES)) if len(data) < MAX_FILE_BYTES else []
    # Unpacking may import a codec. From here on no file, socket or process can be made.
    _limit(resource.RLIMIT_NOFILE, 0)
    _limit(resource.RLIMIT_NPROC, 0)
    if os.geteuid() == 0:  # Root could lift the limits again.
        with suppress(OSError):  # A container may have no other user.
            os.setgroups([])
            os.setgid(_NOBODY)
            os.setuid(_NOBODY)
    found: list[Content] = []
    for file in files:
        found += _read_pdf(file) if isinstance(file, bytes) else [file]
    channel.sendall(msgspec.msgpack.encode(found))
    channel.close()


def _limit(kind: int, most: int) -> None:
    with suppress(ValueError):  # It is lower already.
        resource.setrlimit(kind, (most, most))


def _unpack(name: str, data: bytes, depth: int) -> Iterator[Content | bytes]:
    """What is worth reading in a file. A PDF file is still its bytes."""
    if name.endswith(_PAGES):
        yield "page", data[:_MAX_PAGE_BYTES]
    elif not data.startswith((_ZIP, _TNEF)):
        yield data
    elif depth < _MAX_NESTING:
        with suppress(Exception):  # A damaged archive keeps what came before the damage.
            yield from (_in_zip if data.startswith(_ZIP) else _in_tnef)(data, depth + 1)


def _in_zip(data: bytes, depth: int) -> Iterator[Content | bytes]:
    archive = zipfile.ZipFile(io.BytesIO(data))
    wanted = (it for it in archive.infolist() if _is_wanted(it.filename))
    for member in islice(wanted, MAX_FILES):
        # It may have a password, or be packed in a way that Python does not know.
        with suppress(Exception), archive.open(member) as file:
            yield from _unpack(_plain(member.filename), file.read(MAX_FILE_BYTES), depth)


def _in_tnef(data: bytes, depth: int) -> Iterator[Content | bytes]:
    message = TNEF(data, do_checksum=False)
    if body := message.htmlbody or message.body:
        body = body.encode(errors="replace") if isinstance(body, str) else body
        yield "page" if message.htmlbody else "text", body[:_MAX_PAGE_BYTES].rstrip(b"\0")
    for attachment in message.attachments:
        try:
            name = attachment.long_filename()
        except UnicodeDecodeError as error:  # The library takes every short name for UTF-8.
            name = error.object.decode("latin-1")
        if _is_wanted(name):
            yield from _unpack(_plain(name), attachment.data, depth)


def _plain(name: str) -> str:
    return name.lower().rstrip(". \0")


def _is_wanted(name: str) -> bool:
    return _plain(name).endswith(_PAGES + _FILES) and not name.startswith("__MACOSX/")


def _read_pdf(data: bytes) -> list[Content]:
    text, links = "", list[bytes]()
    with suppress(pypdfium2.PdfiumError):  # It is damaged, or has a password.
        document = pypdfium2.PdfDocument(data)
        for number in range(min(len(document), MAX_PDF_PAGES)):
            page = document[number]
            # The library marks a word that is hyphenated at a line's end.
            text += page.get_textpage().get_text_bounded().replace("\x02", "") + "\n"
            links += islice(_links(document, page), _MAX_LINKS)
            if len(text) > MAX_PDF_CHARACTERS:
                break
    start = text[:MAX_PDF_CHARACTERS].encode(errors="replace")
    return [("text", start), ("links", b" ".join(links))]


def _links(document: pypdfium2.PdfDocument, page: pypdfium2.PdfPage) -> Iterator[bytes]:
    position, link = c_int(0), pdfium.FPDF_LINK()
    while pdfium.FPDFLink_Enumerate(page, byref(position), byref(link)):
        target = create_string_buffer(_MAX_LINK_BYTES)
        pdfium.FPDFAction_GetURIPath(document, pdfium.FPDFLink_GetAction(link), target, len(target))
        if target.value:
            yield target.value[:300]
