"""The hand-written client on a pool of threads, with no queue and no durability."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from by_hand import Analyser
from contender import Round, photos, task

analyse = Analyser(task["triton"])


def lane(current):
    for index, sent in current.turns():
        current.record(index, sent, analyse(photos[index], current.embeddings)["faces"])


with ThreadPoolExecutor(task["inFlight"]) as pool:
    for line in sys.stdin:
        current = Round(**json.loads(line))
        list(pool.map(lane, [current] * task["inFlight"]))
        current.report()
