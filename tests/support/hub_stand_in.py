"""A stand-in for the Hugging Face Hub that serves one folder as the dataset `owner/table`."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit

API, FILES = "/api/datasets/owner/table", "/datasets/owner/table/resolve/main/"


def hub_handler(folder):
    """Returns a request handler for the routes that `HfFileSystem` reads."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            if path in (API, f"{API}/revision/main"):
                self.answer(json.dumps({"id": "owner/table", "sha": "0" * 40}).encode())
            elif path.startswith(f"{API}/tree/main"):
                listed = folder / path.removeprefix(f"{API}/tree/main").strip("/")
                if listed.is_dir():
                    self.answer(json.dumps(list(map(describe, listed.iterdir()))).encode())
                else:
                    self.answer(b"", 404, {"X-Error-Code": "EntryNotFound"})
            elif path.startswith(FILES):  # The Hub sends large files from another address.
                self.answer(b"", 302, {"Location": f"/storage/{path.removeprefix(FILES)}"})
            elif path.startswith("/storage/"):
                self.answer((folder / path.removeprefix("/storage/")).read_bytes())
            else:
                self.answer(b"", 404, {"X-Error-Code": "RepoNotFound"})

        def answer(self, body, status=200, headers=()):
            self.send_response(status)
            for name, value in (dict(headers) | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def describe(path):
        name = path.relative_to(folder).as_posix()
        kind, size = ("file", path.stat().st_size) if path.is_file() else ("directory", 0)
        oid = hashlib.sha1(name.encode()).hexdigest()
        return {"type": kind, "path": name, "size": size, "oid": oid}

    return Handler
