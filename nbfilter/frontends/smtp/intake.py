"""A message as it arrives, held in memory within the limits."""

from io import BytesIO

from nbfilter.frontends.admission import Admission
from nbfilter.frontends.smtp.data import DataDecoder

TOO_BIG = b"552 5.3.4 Message too big\r\n"
NO_ROOM = b"452 4.3.1 Too much mail at once, try again later\r\n"


class Intake:
    """Past a limit it reads on to the final dot and keeps nothing."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._decoder = DataDecoder()
        self._message = BytesIO()  # It grows in place and is handed out without a copy.
        self._size = self._reserved = 0
        self.refusal = b""

    def feed(self, chunk: bytes) -> bytes | None:
        """Once the message has ended, what followed it."""
        piece = self._decoder.feed(chunk)
        self._size += len(piece)
        if self._size > self._admission.limits.message_bytes and self.refusal != TOO_BIG:
            self._refuse(too_big(self._admission))
        elif not self.refusal:
            if self._admission.reserve(len(piece)):
                self._reserved += len(piece)
                self._message.write(piece)
            else:
                self._refuse(NO_ROOM)
        return self._decoder.rest

    def message(self) -> bytes:
        return self._message.getvalue()

    def release(self) -> None:
        self._admission.release(self._reserved)
        self._reserved = 0
        self._message.close()

    def _refuse(self, refusal: bytes) -> None:
        self.refusal = refusal
        self.release()


def too_big(admission: Admission) -> bytes:
    admission.observer.fault(
        "size", f"a message is over {admission.limits.message_bytes} bytes; see [limits]"
    )
    return TOO_BIG
