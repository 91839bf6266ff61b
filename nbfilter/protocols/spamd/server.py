"""A spamd connection: one request, answered with our decision."""

from collections.abc import Callable
from functools import partial

from nbfilter.mail.authentication import login_in
from nbfilter.mail.stamp import Stamp, details, shown
from nbfilter.protocols.admission import Fault
from nbfilter.protocols.backend import Backend, Judgement
from nbfilter.protocols.session import Session
from nbfilter.protocols.settings import Listener
from nbfilter.protocols.spamd import codec
from nbfilter.protocols.spamd.codec import Refusal, Request, RequestReader, Status
from nbfilter.values import Label, Vote

# A client sends as soon as it has connected, and hangs up as soon as it has its answer.
GRACE_SECONDS = 1.0

_BUSY = Refusal("try again later", Status.EX_TEMPFAIL)
_REFUSALS: dict[Fault, Refusal] = {
    "untrusted": Refusal("not a trusted network", Status.EX_NOPERM),
    "timeout": Refusal("the request took too long", Status.EX_TIMEOUT),
}


def protocol_factory(listener: Listener, backend: Backend) -> Callable[[], Session]:
    return partial(SpamdSession, listener, backend)


class SpamdSession(Session):
    def __init__(self, listener: Listener, backend: Backend) -> None:
        super().__init__(listener, backend)
        self._reader: RequestReader | None = RequestReader(backend.admission.limits.message_bytes)
        self._answered = self._input_ended = False
        self.deadline.time_message(True)

    def receive(self, data: bytes) -> None:
        """Empty `data` is the end of the client's input."""
        if self._reader is None:
            return
        try:
            request = self._reader.feed(data) if data else self._reader.finish()
            if not self.hold(len(request.raw) if request else self._reader.buffered):
                self._refuse(_BUSY)
            elif request:
                self._reader = None
                self._serve(request)
        except Refusal as refusal:
            fault: Fault = "size" if refusal.status == Status.EX_DATAERR else "protocol"
            self.observer.fault(fault, f"spamd {self.listener.listen}: {refusal}")
            self._refuse(refusal)

    def eof_received(self) -> bool:
        if self._reader and not self._reader.started:
            return False  # A load balancer's check, and no fault.
        self._input_ended = True
        self.data_received(b"")
        return not self._answered

    def turn_away(self, fault: Fault) -> None:
        if not self._answered:
            self._refuse(_REFUSALS.get(fault, _BUSY))
        self.transport.close()

    def patience(self) -> float:
        at_work = self._reader.buffered if self._reader else not self._answered
        if self.admission.draining and not at_work and not self.transport.get_write_buffer_size():
            return GRACE_SECONDS
        return super().patience()

    def _serve(self, request: Request) -> None:
        if request.method == "PING":
            self._answer(codec.PONG)
        elif request.method == "TELL":
            self._tell(request)
        else:
            self.wait_for(self._judge(request), self._answer)

    async def _judge(self, request: Request) -> bytes:
        # Exim names all the recipients of its one copy.
        recipients = request.user.replace(",", " ").split()
        login = login_in(request.raw, self.backend.decider.server_names)
        envelope = self.listener.envelope(recipients, None, login)
        judgement = await self.backend.judge(request.raw, envelope)
        self.backend.conclude(self.listener, judgement, "answered", user=request.user)
        return _respond(request, judgement)

    def _tell(self, request: Request) -> None:
        if not self.listener.allow_tell:
            raise Refusal("TELL is off; see allow_tell", Status.EX_NOPERM)
        label = codec.label_told(request)
        if not request.raw.strip():
            raise Refusal("there is no message to learn")
        vote = Vote(request.raw, label, "mark", self.backend.decider.user(request.user), "spamd")
        self.wait_for(self.backend.teach([vote]), partial(self._told, label))

    def _told(self, label: Label | None, kept: bool) -> None:
        self._answer(codec.told_response(label) if kept else _BUSY.response())
        self.transport.close()

    def _refuse(self, refusal: Refusal) -> None:
        self._reader = None
        self.hold(0)
        self._answer(refusal.response())

    def _answer(self, response: bytes) -> None:
        # Closing while the client still sends would reset the connection and lose the answer.
        self._answered = True
        self.transport.write(response)
        if self._input_ended:
            self.transport.close()
        elif not self.transport.is_closing():
            self.transport.write_eof()


def _respond(request: Request, judgement: Judgement) -> bytes:
    decision, result = judgement.decision, judgement.decision.result
    is_spam, score = shown(decision)
    rejects = decision.action == "reject"
    body = None
    if request.method == "SYMBOLS":
        symbols = [result.verdict, result.reason] + ["reject"] * rejects
        body = ",".join([f"NBFILTER_{symbol.upper()}" for symbol in symbols]).encode()
    elif request.method == "REPORT" or (request.method == "REPORT_IFSPAM" and is_spam):
        report = details(decision, judgement.id)
        body = report.encode() + (b"; action=reject\n" if rejects else b"\n")
    elif request.method == "REPORT_IFSPAM":
        body = b""
    elif request.method == "PROCESS":
        body = Stamp.of(decision, judgement.id).on(request.raw)
    elif request.method == "HEADERS":
        body = Stamp.of(decision, judgement.id).on(codec.without_body(request.raw))
    return codec.verdict_response(request, is_spam, score, decision.required, body)
