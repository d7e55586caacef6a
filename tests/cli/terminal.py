"""A pseudo-terminal, to see what a person at one would."""

import os
import select

PATIENCE = 60  # Seconds; only a failing test waits this long.


class Terminal:
    def __enter__(self):
        self.ours, self.theirs = os.openpty()
        self.unread = b""
        return self

    def __exit__(self, *exception):
        os.close(self.ours)
        os.close(self.theirs)

    @property
    def streams(self):
        return dict.fromkeys(["stdin", "stdout", "stderr"], self.theirs)

    def type(self, text):
        os.write(self.ours, text.encode())

    def read_until(self, text):
        """All that was shown up to and including the next `text`."""
        while text.encode() not in self.unread:
            assert select.select([self.ours], [], [], PATIENCE)[0], f"no {text!r} after {self.unread[-500:]!r}"
            self.unread += os.read(self.ours, 65536)
        before, found, self.unread = self.unread.partition(text.encode())
        return (before + found).decode()
