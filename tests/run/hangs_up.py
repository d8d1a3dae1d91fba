"""One etcd v2 node that reads each change to the workload's key, and then hangs up."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

values: dict[str, str] = {}


class Handler(BaseHTTPRequestHandler):
    def answer(self, status: int, body: object) -> None:
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self) -> None:
        path = self.path.split("?")[0]
        if path == "/v2/stats/self":
            self.answer(200, {"id": "1", "state": "StateLeader", "leaderInfo": {"leader": "1"}})
        elif path in values or path == "/v2/keys/":
            self.answer(200, {"node": {"value": values.get(path, ""), "modifiedIndex": 1}})
        else:
            self.answer(404, {"errorCode": 100})

    def do_PUT(self) -> None:
        form = self.rfile.read(int(self.headers["content-length"])).decode()
        if self.path.endswith("/0"):
            print("hung up", flush=True)
            return
        values[self.path] = form.removeprefix("value=")
        self.do_GET()


ThreadingHTTPServer(("", 8080), Handler).serve_forever()
