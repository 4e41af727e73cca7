"""The hand-written client as a Ray Serve deployment, called through a handle, which is faster than HTTP."""

import asyncio
import json
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

# Ray opens many ports, not all of them on loopback.
if any(link["ifname"] != "lo" for link in json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))):
    sys.exit("Ray runs only in a network namespace that has nothing but loopback.")

# Ray reads these on import, and its processes inherit them.
os.environ.update(
    RAY_SERVE_THROUGHPUT_OPTIMIZED="1",
    RAY_USAGE_STATS_ENABLED="0",
    # Nothing else can reach it, and a token would be left in the home folder.
    RAY_AUTH_MODE="disabled",
    # Takes loopback as its address, without looking for a route out.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    # Otherwise each turn starts by probing the replicas, and on busy cores the probes time out.
    RAY_SERVE_QUEUE_LENGTH_CACHE_TIMEOUT_S="600",
    RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S="1",
    # It is paused between its turns, and its parts must not take each other for dead.
    RAY_health_check_failure_threshold="1000",
    RAY_gcs_rpc_server_reconnect_timeout_s="3600",
    RAY_grpc_keepalive_timeout_ms="3600000",
    RAY_grpc_client_keepalive_timeout_ms="3600000",
    PYTHONPATH=os.path.dirname(__file__),
)

import ray
from contender import Round, photos, task
from ray import serve

REPLICAS = 2
THREADS = 4
QUIET = {"enable_access_log": False, "log_level": "ERROR"}


@serve.deployment(num_replicas=REPLICAS, max_ongoing_requests=task["inFlight"], logging_config=QUIET)
class Faces:
    def __init__(self, address):
        from by_hand import Analyser

        self.analyse = Analyser(address)
        self.pool = ThreadPoolExecutor(THREADS)

    async def __call__(self, photo, embeddings):
        return await asyncio.wrap_future(self.pool.submit(self.analyse, photo, embeddings))


async def lane(handle, current):
    for index, sent in current.turns():
        current.record(index, sent, (await handle.remote(photos[index], current.embeddings))["faces"])


async def compete(handle):
    # The handle's router shares this loop, which must keep turning between rounds.
    while line := await asyncio.to_thread(sys.stdin.readline):
        current = Round(**json.loads(line))
        await asyncio.gather(*(lane(handle, current) for _ in range(task["inFlight"])))
        current.report()


ray.init(
    address="local",
    num_cpus=REPLICAS,
    num_gpus=0,
    include_dashboard=False,
    log_to_driver=False,
    logging_level=logging.ERROR,
    object_store_memory=256 * 2**20,
    _temp_dir=os.getcwd(),
)
logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.WARNING)
serve.start(proxy_location="Disabled", logging_config=QUIET)
asyncio.run(compete(serve.run(Faces.bind(task["triton"]), route_prefix=None, logging_config=QUIET)))
ray.shutdown()
