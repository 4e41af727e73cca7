# Runs edge-pipeline.ts on workerd, with no compatibility flag. See docs/serverless.md.
using Workerd = import "/workerd/workerd.capnp";

const config :Workerd.Config = (
  services = [
    ( name = "edge-pipeline",
      worker = (
        modules = [(name = "edge-pipeline.js", esModule = embed "/edge-pipeline.js")],
        compatibilityDate = "2025-06-01",
        # The worker can reach Triton's REST port and nothing else.
        globalOutbound = "triton",
        bindings = [
          (name = "TENSORLANE_TRITON", fromEnvironment = "TENSORLANE_TRITON"),
          (name = "EDGE_API_KEY", fromEnvironment = "EDGE_API_KEY"),
        ],
      ),
    ),
    (name = "triton", external = (address = "127.0.0.1:8000", http = ())),
  ],
  sockets = [(name = "http", address = "127.0.0.1:8787", http = (), service = "edge-pipeline")],
);
