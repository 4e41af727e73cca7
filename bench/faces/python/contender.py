"""What the contenders in Python share. Each is a process that runs one round for every line of its input."""

import json
import sys
import threading
import time
from pathlib import Path

task = json.loads(sys.argv[1])
photos = [Path(path).read_bytes() for path in task["photos"]]


class Round:
    def __init__(self, seconds, embeddings):
        self.seconds, self.embeddings = seconds, embeddings
        self.results, self.taken, self.lock = [], 0, threading.Lock()
        self.start = time.perf_counter()

    def take(self):
        """The index of the next photo. Photos differ in their work, so a round is whole passes over them."""
        with self.lock:
            index = self.taken % len(photos)
            if self.taken and not index and time.perf_counter() - self.start >= self.seconds:
                return None
            self.taken += 1
            return index

    def turns(self):
        return ((index, time.perf_counter()) for index in iter(self.take, None))

    def record(self, index, sent, faces):
        result = {"photo": index, "ms": (time.perf_counter() - sent) * 1000, "count": len(faces)}
        self.results.append({**result, "faces": faces} if self.embeddings else result)

    def report(self):
        print(json.dumps({"seconds": time.perf_counter() - self.start, "results": self.results}), flush=True)
