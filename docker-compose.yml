# See docs/deployment.md. Set SARSYNTH_PASSWORD in .env; it has no default.
name: sarsynth

x-sarsynth: &sarsynth
  build: {context: ., target: cpu}
  init: true
  environment:
    SARSYNTH_HOME: /data
    SARSYNTH_DATABASE_URL: postgresql://sarsynth:${SARSYNTH_PASSWORD:?set it in .env}@postgres:5432/sarsynth
    SARSYNTH_BROKER_URL: redis://:${SARSYNTH_PASSWORD:?set it in .env}@redis:6379/0
  volumes: [files:/data]

x-service: &service
  <<: *sarsynth
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *service
  healthcheck:
    test: [CMD, sarsynth, check]
    interval: 60s
    timeout: 30s

services:
  migrate:
    <<: *sarsynth
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *service
    command: [serve, --no-worker, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/readyz', trust_env=False).raise_for_status()"]
      interval: 15s
      start_period: 30s

  worker:
    <<: *worker
    command: [worker, --device, cpu]

  # While it is alive, it gets every long job that runs a network. `worker` takes them otherwise.
  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: {context: ., target: gpu}
    command: [worker, --device, "cuda:0"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  postgres:
    image: postgres:15
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: sarsynth
      POSTGRES_PASSWORD: ${SARSYNTH_PASSWORD:?set it in .env}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, sarsynth]
      interval: 5s

  redis:
    image: redis:7
    user: redis
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, "${SARSYNTH_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${SARSYNTH_PASSWORD:?set it in .env}
    volumes: [broker:/data]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s

volumes:
  files:
  database:
  broker:
