"""A Hugging Face hub on the loopback interface, faithful enough for huggingface_hub to download from.

As on the real one, large files are in Git LFS and are served by a second server, to which the first redirects.
"""

import hashlib
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit


def in_lfs(name):
    return name.endswith((".gguf", ".safetensors"))


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def etag(name, data):
    return hashlib.sha256(data).hexdigest() if in_lfs(name) else git_hash(data)


def describe(name, data):
    """A file's entry in a listing, with the keys of both the `revision` and the `tree` endpoints."""
    oid = git_hash(b"pointer to " + data if in_lfs(name) else data)
    entry = {"type": "file", "rfilename": name, "path": name, "size": len(data), "blobId": oid, "oid": oid}
    if in_lfs(name):
        entry["lfs"] = {"sha256": etag(name, data), "oid": etag(name, data), "size": len(data), "pointerSize": 134}
    return entry


@dataclass
class Seen:
    server: str  # "hub" or "storage"
    method: str
    path: str
    authorization: str | None
    range: str | None


class MockHub:
    def __init__(self):
        self.repositories = {}
        self.requests = []
        self.listing_status = 200
        self.file_status = 200
        self.edit_listing = lambda listing: listing
        self.edit_body = lambda data: data
        self.honour_ranges = True
        self.cut_at = None  # The position at which the next large file stops.
        self.stall = False  # At the cut, go silent instead of closing the connection.
        self.closing = threading.Event()

    def __enter__(self):
        self.servers = {name: ThreadingHTTPServer(("127.0.0.1", 0), Handler) for name in ["hub", "storage"]}
        for name, server in self.servers.items():
            server.mock, server.name = self, name
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.url, self.storage_url = (f"http://127.0.0.1:{server.server_port}" for server in self.servers.values())
        return self

    def __exit__(self, *exception):
        self.closing.set()
        for server in self.servers.values():
            server.shutdown()
            server.server_close()

    def add(self, repository, files):
        """`files` is a folder, or maps names to contents."""
        if not isinstance(files, dict):
            files = {path.name: path.read_bytes() for path in files.iterdir()}
        self.repositories[repository] = files

    def commit(self, repository):
        return git_hash(repr([describe(*item) for item in self.repositories[repository].items()]).encode())

    def fetched(self):
        """The names of the files that were asked for, in order."""
        paths = [seen.path for seen in self.requests if seen.server == "hub" and seen.method == "GET"]
        return [path.split("/", 5)[5] for path in paths if "/resolve/" in path]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        mock, path = self.server.mock, unquote(urlsplit(self.path).path)
        mock.requests.append(
            Seen(self.server.name, self.command, path, self.headers["Authorization"], self.headers["Range"])
        )
        api = re.fullmatch(r"/api/models/([^/]+/[^/]+)(/revision/.*|/tree/.*)?", path)
        file = re.fullmatch(r"/([^/]+/[^/]+)/resolve/[^/]+/(.+)", path)
        match = api or file
        if not match or match[1] not in mock.repositories:
            self.answer(401, {"X-Error-Code": "RepoNotFound", "X-Error-Message": "Invalid username or password."})
        elif api:
            self.send_listing(mock, api[1], as_tree="/tree/" in path)
        else:
            self.send_file(mock, file[1], file[2])

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, headers, body=b"", length=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body) if length is None else length}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def send_listing(self, mock, repository, as_tree):
        entries = [describe(*item) for item in mock.repositories[repository].items()]
        if not as_tree and "blobs=true" not in self.path.lower():
            entries = [{"rfilename": entry["rfilename"]} for entry in entries]
        listing = entries if as_tree else {"id": repository, "sha": mock.commit(repository), "siblings": entries}
        self.answer(mock.listing_status, {}, json.dumps(mock.edit_listing(listing)).encode())

    def send_file(self, mock, repository, name):
        data = mock.repositories[repository][name]
        headers = {"X-Repo-Commit": mock.commit(repository), "ETag": f'"{etag(name, data)}"'}
        if mock.file_status != 200:
            return self.answer(mock.file_status, {"X-Error-Message": "Access is restricted."}, b"<html>No</html>")
        if in_lfs(name) and self.server.name == "hub":
            linked = {"X-Linked-Etag": headers.pop("ETag"), "X-Linked-Size": len(data)}
            location = f"{mock.storage_url}/{repository}/resolve/x/{quote(name)}"
            return self.answer(302, headers | linked | {"Location": location})

        data = mock.edit_body(data)
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and mock.honour_ranges else 0
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        cut = None
        if in_lfs(name):
            cut, mock.cut_at = mock.cut_at, None
        self.answer(206 if start else 200, headers, data[start:cut], len(data) - start)
        if cut is not None and mock.stall:
            mock.closing.wait()
