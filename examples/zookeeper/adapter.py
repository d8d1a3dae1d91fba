"""A netsplit adapter for ZooKeeper: one JSON line in, one request to one node, one JSON line out."""

import json
import sys
from typing import Any

from session import Refused, Session


def perform(session: Session, op: dict[str, Any]) -> dict[str, Any]:
    path = "/" + op["key"].replace("/", "-")
    if op["f"] == "read" and op["reads"] == "linearizable":
        # A session's requests keep their order, so the read follows this write through the log.
        session.set("/", 0)
    value, version, revision = session.get(path)
    if op["f"] == "read":
        return {"type": "ok", "value": value, "revision": revision}
    if op["f"] == "cas" and value != op["value"][0]:
        return {"type": "fail"}
    new, version = (op["value"][1], version) if op["f"] == "cas" else (op["value"], -1)
    revision = session.create(path, new) if value is None else session.set(path, new, version)
    return {"type": "ok", "revision": revision}


def main() -> None:
    session: Session | None = None
    for line in sys.stdin:
        op = json.loads(line)
        try:
            # Half the time allowed, so that the answer is ours and not netsplit's timeout.
            timeout = max(op["timeout_ms"], 2) / 2000
            session = session or Session(sys.argv[1], timeout)
            session.socket.settimeout(timeout)
            reply = perform(session, op)
        except Refused as refusal:
            reply = {"type": "fail", "error": str(refusal)}
        except OSError as error:
            # Without a session nothing was sent. With one, a change may yet take effect.
            reply = {"type": "info" if session else "fail", "error": str(error)}
            session = None
        print(json.dumps({"id": op["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
