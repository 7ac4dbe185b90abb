"""The authenticator. CURVE alone would accept any client's key."""

import logging
from pathlib import Path

import zmq
from zmq.auth.thread import ThreadAuthenticator

from slotwise_runtime.errors import UserError
from slotwise_runtime.transport.keys import read_key

log = logging.getLogger(__name__)


class CurveAuthenticator(ThreadAuthenticator):
    """Admits devices' keys at the devices' socket and operators' keys at the control socket.

    The station's file is read at each handshake, so a key added to it or taken from it needs no restart.
    """

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], station_key: Path) -> None:
        super().__init__(context)
        self._file = station_key
        self.key = read_key(station_key, "station")
        self.start()
        for domain in ("devices", "control"):
            self.configure_curve_callback(domain, self)

    def callback(self, domain: str, public: bytes) -> bool:
        try:
            self.key = read_key(self._file, "station")
        except (UserError, OSError) as error:
            log.warning(f"keeping the keys as they were: {error}", extra={"event": "keys"})
        admitted = self.key.devices if domain == "devices" else self.key.operators
        if public.decode() not in admitted.values():
            log.warning(f"refused an unknown key at the {domain} socket", extra={"event": "refused"})
            return False
        return True

    def curve_user_id(self, client_public_key: bytes) -> str:
        """Return the name of the key's holder. pyzmq fixes this method's name."""
        names = {public: name for name, public in (self.key.operators | self.key.devices).items()}
        return names.get(zmq.utils.z85.encode(client_public_key).decode(), "unnamed")
