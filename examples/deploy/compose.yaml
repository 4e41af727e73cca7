# Redis, Triton on a GPU, workers and a gateway, on one host. See docs/deploying.md.

x-app: &app
  build: .
  init: true
  restart: unless-stopped
  # For the files that a model declares, such as its tokenizer.
  volumes: ["./models:/app/models:ro"]
  depends_on:
    redis: { condition: service_healthy }

services:
  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --maxmemory, 2gb, --maxmemory-policy, noeviction]
    restart: unless-stopped
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      # It answers LOADING until it has read its files.
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 2m

  triton:
    image: nvcr.io/nvidia/tritonserver:24.10-py3
    command: [tritonserver, --model-repository=/models]
    restart: unless-stopped
    # gRPC, and Prometheus metrics.
    ports: ["127.0.0.1:8001:8001", "127.0.0.1:8002:8002"]
    volumes: ["./models:/models:ro"]
    shm_size: 1gb
    ulimits: { memlock: -1, stack: 67108864 }
    # Triton gives its requests 30 s.
    stop_grace_period: 40s
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  worker:
    <<: *app
    command: [worker, --processes, auto, --drain, "30"]
    environment:
      TENSORLANE_REDIS: redis://redis:6379
      TENSORLANE_TRITON: triton:8001
    # The supervisor may take 10 s longer than --drain.
    stop_grace_period: 45s
    # So that workers drain before Triton stops.
    depends_on:
      redis: { condition: service_healthy }
      triton: { condition: service_started }

  gateway:
    <<: *app
    command: [serve, --host, 0.0.0.0, --port, "8080"]
    environment:
      TENSORLANE_REDIS: redis://redis:6379
      TENSORLANE_API_KEY: ${TENSORLANE_API_KEY:?Make one with openssl rand -hex 32}
    ports: ["127.0.0.1:8080:8080"]
    stop_grace_period: 15s

volumes:
  redis:
