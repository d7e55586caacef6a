"""A Hugging Face hub on the loopback interface, faithful enough for huggingface_hub to download from.

As on the real one, large files are in Git LFS and are served by a second server, to which the first redirects.
"""

import contextlib
import gzip
import hashlib
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit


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
    """With `tls`, an ssl.SSLContext, both servers speak HTTPS. Either also answers as an HTTP proxy for itself."""

    def __init__(self, tls=None):
        self.tls = tls
        self.repositories = {}
        self.requests = []
        self.listing_status = 200
        self.file_status = 200
        self.edit_listing = lambda listing: listing
        self.edit_body = lambda data: data
        self.honour_ranges = True
        self.cut_at = None  # The position at which the next large file stops.
        self.stall = False  # At the cut, go silent instead of closing the connection.
        self.failures = {}  # By a part of a path: the (status, headers) that its next requests get, in turn.
        self.valid_authorization = None  # If set, the hub answers any other with 401.
        self.private = False  # Then it also answers 401 to none.
        self.closing = threading.Event()

        # The ways of mirrors.
        self.siblings = "whole"  # Or "names" alone, or None.
        self.tree_page = 1000  # The entries in a page of the tree.
        self.etag = etag
        self.lengths = True  # Whether files come with a length.
        self.compress = False  # Whether or not the client asked.

    def __enter__(self):
        self.servers = {name: ThreadingHTTPServer(("127.0.0.1", 0), Handler) for name in ["hub", "storage"]}
        for name, server in self.servers.items():
            server.mock, server.name = self, name
            if self.tls:
                server.socket = self.tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        scheme = "https" if self.tls else "http"
        self.url, self.storage_url = (f"{scheme}://127.0.0.1:{server.server_port}" for server in self.servers.values())
        return self

    def __exit__(self, *exception):
        self.closing.set()
        for server in self.servers.values():
            server.shutdown()
            server.server_close()

    def add(self, repository, files):
        """`files` is a folder, or maps names to contents."""
        if not isinstance(files, dict):
            files = {str(path.relative_to(files)): path.read_bytes() for path in files.rglob("*") if path.is_file()}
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
        failures = next((due for part, due in mock.failures.items() if due and part in path), None)
        if failures:
            self.answer(*failures.pop(0))
        elif self.server.name == "hub" and not self.is_authorized(mock):
            self.answer(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        elif not match or match[1] not in mock.repositories:
            self.answer(401, {"X-Error-Code": "RepoNotFound", "X-Error-Message": "Invalid username or password."})
        elif api:
            (self.send_tree if "/tree/" in path else self.send_listing)(mock, api[1])
        else:
            self.send_file(mock, file[1], file[2])

    def do_HEAD(self):
        self.do_GET()

    def is_authorized(self, mock):
        given = self.headers["Authorization"]
        return mock.valid_authorization in (None, given) if given else not mock.private

    def answer(self, status, headers, body=b"", length=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body) if length is None else length}).items():
            if value is not False:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):  # A client may want only the start.
                self.wfile.write(body)

    def send_listing(self, mock, repository):
        entries = [describe(*item) for item in mock.repositories[repository].items()]
        if mock.siblings == "names" or "blobs=true" not in self.path.lower():
            entries = [{"rfilename": entry["rfilename"]} for entry in entries]
        listing = {"id": repository, "sha": mock.commit(repository)} | ({"siblings": entries} if mock.siblings else {})
        self.answer(mock.listing_status, {}, json.dumps(mock.edit_listing(listing)).encode())

    def send_tree(self, mock, repository):
        entries = [describe(*item) for item in mock.repositories[repository].items()]
        url = urlsplit(self.path)
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        end = start + mock.tree_page
        # The next page is at another host, as when a mirror passes on the hub's own link.
        link = {"Link": f'<{mock.storage_url}{url.path}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        self.answer(mock.listing_status, link, json.dumps(entries[start:end]).encode())

    def send_file(self, mock, repository, name):
        data = mock.repositories[repository][name]
        headers = {"X-Repo-Commit": mock.commit(repository), "ETag": f'"{mock.etag(name, data)}"'}
        if mock.file_status != 200:
            return self.answer(mock.file_status, {"X-Error-Message": "Access is restricted."}, b"<html>No</html>")
        if in_lfs(name) and self.server.name == "hub":
            linked = {"X-Linked-Etag": headers.pop("ETag"), "X-Linked-Size": mock.lengths and len(data)}
            location = f"{mock.storage_url}/{repository}/resolve/x/{quote(name)}"
            return self.answer(302, headers | linked | {"Location": location})

        data = mock.edit_body(data)
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and mock.honour_ranges else 0
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        cut = None
        if mock.compress and not start:
            data, headers["Content-Encoding"] = gzip.compress(data), "gzip"
        if in_lfs(name):
            cut, mock.cut_at = mock.cut_at, None
        self.answer(206 if start else 200, headers, data[start:cut], mock.lengths and len(data) - start)
        if cut is not None and mock.stall:
            mock.closing.wait()
