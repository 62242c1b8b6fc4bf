# Two replicas and three workers, on PostgreSQL, Redis and Temporal's development server. See docs/scaling.md.
name: toolrail

x-toolrail: &toolrail
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 70s # Calls under way finish first. Keep it above your longest timeout.
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }
    temporal: { condition: service_healthy }

x-environment: &environment
  TOOLRAIL_JOURNAL: postgresql://toolrail@postgres/toolrail
  PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a password for PostgreSQL}
  TOOLRAIL_LIMITS: redis://redis
  TOOLRAIL_TEMPORAL: temporal:7233
  TOOLRAIL_MODEL: ${TOOLRAIL_MODEL:?Name a model as provider:name}
  # With no value, these are passed on from your shell.
  TOOLRAIL_BASE_URL:
  ANTHROPIC_API_KEY:
  OPENAI_API_KEY:

services:
  replica:
    <<: *toolrail
    command: [serve, desk.py, --host, 0.0.0.0]
    environment:
      <<: *environment
      TOOLRAIL_API_KEY: ${TOOLRAIL_API_KEY:?Choose a key for the service}
    ports: ["127.0.0.1:8000-8001:8000"]
    deploy: { replicas: 2 }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as http; http.urlopen('http://127.0.0.1:8000/ready')"]
      interval: 10s

  worker:
    <<: *toolrail
    command: [worker, desk.py]
    environment: *environment
    deploy: { replicas: 3 }

  postgres:
    image: postgres:15
    command: [postgres, -c, max_connections=300] # Each replica and worker opens up to 15.
    restart: unless-stopped
    environment:
      POSTGRES_USER: toolrail
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["journal:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, toolrail]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s

  # For trials only. In production, point TOOLRAIL_TEMPORAL at a Temporal cluster.
  temporal:
    image: temporalio/temporal
    restart: unless-stopped
    command: [server, start-dev, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    ports: ["127.0.0.1:8233:8233"] # Its web UI
    volumes: ["workflows:/home/temporal"]
    healthcheck:
      test: [CMD, temporal, workflow, count]
      interval: 2s
      retries: 30

volumes:
  journal:
  workflows:
