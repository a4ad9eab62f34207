# CPU: docker compose up
# GPU: docker compose --profile gpu up demur-gpu
# Two replicas on PostgreSQL: POSTGRES_PASSWORD=... docker compose --profile replicas up replica-1 replica-2

x-demur: &demur
  # The port is published on loopback only, so a key is optional. One that is set is enforced.
  command: [demur, serve, --host, 0.0.0.0, --no-auth]
  ports: ["127.0.0.1:8000:8000"]
  volumes: ["store:/data"]
  restart: unless-stopped

x-keys: &keys
  DEMUR_API_KEY: ${DEMUR_API_KEY:-}
  DEMUR_SCORE_KEY: ${DEMUR_SCORE_KEY:-}
  DEMUR_LABEL_KEY: ${DEMUR_LABEL_KEY:-}
  # With no key, these are the names by which other containers may call.
  DEMUR_ALLOWED_HOSTS: demur,demur-gpu,replica-1,replica-2,host.docker.internal,${DEMUR_ALLOWED_HOSTS:-}

x-replica: &replica
  <<: *demur
  profiles: [replicas]
  build: .
  volumes: []
  environment:
    <<: *keys
    DEMUR_DATABASE_URL: postgresql://demur@postgres/demur
    PGPASSWORD: ${POSTGRES_PASSWORD:-}
  depends_on:
    postgres: { condition: service_healthy }

services:
  demur:
    <<: *demur
    build: .
    environment: *keys

  demur-gpu:
    <<: *demur
    profiles: [gpu]
    build:
      context: .
      args: { TORCH: cu130 }
    environment:
      <<: *keys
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
