# CPU: docker compose up
# GPU: docker compose --profile gpu up demur-gpu
# Two replicas on PostgreSQL: POSTGRES_PASSWORD=... docker compose --profile replicas up replica-1 replica-2

x-demur: &demur
  # The port is published on loopback only, so a key is optional. One that is set is enforced.
  command: [demur, serve, --host, 0.0.0.0, --no-auth]
  ports: ["127.0.0.1:8000:8000"]
  volumes: ["store:/data"]
  restart: unless-stopped

x-settings: &settings
  DEMUR_API_KEY: ${DEMUR_API_KEY:-}
  DEMUR_SCORE_KEY: ${DEMUR_SCORE_KEY:-}
  DEMUR_LABEL_KEY: ${DEMUR_LABEL_KEY:-}
  # With no key, these are the names by which other containers may call.
  DEMUR_ALLOWED_HOSTS: demur,demur-gpu,replica-1,replica-2,host.docker.internal,${DEMUR_ALLOWED_HOSTS:-}
  # The gateway's. One that is empty keeps its default.
  DEMUR_UPSTREAM_URL: ${DEMUR_UPSTREAM_URL:-}
  DEMUR_UPSTREAM_KEY: ${DEMUR_UPSTREAM_KEY:-}
  DEMUR_UPSTREAM_TIMEOUT_S: ${DEMUR_UPSTREAM_TIMEOUT_S:-}
  DEMUR_UPSTREAM_MAX_MB: ${DEMUR_UPSTREAM_MAX_MB:-}
  DEMUR_FALLBACK_URL: ${DEMUR_FALLBACK_URL:-}
  DEMUR_FALLBACK_MODEL: ${DEMUR_FALLBACK_MODEL:-}
  DEMUR_FALLBACK_KEY: ${DEMUR_FALLBACK_KEY:-}
  DEMUR_ABSTAIN_TEXT: ${DEMUR_ABSTAIN_TEXT:-}

x-replica: &replica
  <<: *demur
  profiles: [replicas]
  build: .
  volumes: []
  environment:
    <<: *settings
    DEMUR_DATABASE_URL: postgresql://demur@postgres/demur
    PGPASSWORD: ${POSTGRES_PASSWORD:-}
  depends_on:
    postgres: { condition: service_healthy }

services:
  demur:
    <<: *demur
    build: .
    environment: *settings

  demur-gpu:
    <<: *demur
    profiles: [gpu]
    build:
      context: .
      args: { TORCH: cu130 }
    environment:
      <<: *settings
      DEMUR_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

  postgres:
    profiles: [replicas]
    image: postgres:17
    environment:
      POSTGRES_USER: demur
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-} # it refuses to start with none
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, demur]
      interval: 2s
      retries: 30
    restart: unless-stopped

  replica-1:
    <<: *replica
    ports: ["127.0.0.1:8001:8000"]

  replica-2:
    <<: *replica
    ports: ["127.0.0.1:8002:8000"]

volumes:
  store:
  postgres:
