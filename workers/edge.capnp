# Runs edge.ts on workerd, with no compatibility flag. See docs/serverless.md.
using Workerd = import "/workerd/workerd.capnp";

const config :Workerd.Config = (
  services = [
    ( name = "edge",
      worker = (
        modules = [(name = "edge.js", esModule = embed "/edge.js")],
        compatibilityDate = "2025-06-01",
        # The worker can reach the gateway and nothing else.
        globalOutbound = "gateway",
        bindings = [
          (name = "TENSORLANE_URL", fromEnvironment = "TENSORLANE_URL"),
          (name = "TENSORLANE_API_KEY", fromEnvironment = "TENSORLANE_API_KEY"),
          (name = "EDGE_API_KEY", fromEnvironment = "EDGE_API_KEY"),
        ],
      ),
    ),
    (name = "gateway", external = (address = "127.0.0.1:8080", http = ())),
  ],
  sockets = [(name = "http", address = "127.0.0.1:8787", http = (), service = "edge")],
);
