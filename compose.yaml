# The daemon, with PostgreSQL and Garage for S3. `make up` writes the secrets to .env and starts it all.
# See docs/reference/deployment.md.
name: sandboxd

services:
  daemon:
    image: ${SANDBOXD_DAEMON_IMAGE:-sandboxd-daemon}
    pull_policy: never # it is built here; a registry's image of that name would be a stranger's
    build:
      context: .
      args:
        BASE: ${SANDBOXD_DAEMON_BASE:-python:3.11-slim-bookworm}
    init: true
    restart: unless-stopped
    depends_on:
      postgres: { condition: service_healthy }
      s3: { condition: service_healthy }
    env_file: # for the daemon's other settings
      - { path: .env, required: false }
    environment:
      SANDBOXD_TOKEN: ${SANDBOXD_TOKEN:?set it, or run make up to write random secrets to .env}
      SANDBOXD_HOST: 0.0.0.0
      SANDBOXD_PORT: 7450
      SANDBOXD_DATA_DIR: /data
      SANDBOXD_PREVIEW_URL: ${SANDBOXD_PREVIEW_URL:-http://*.localhost:${SANDBOXD_PORT:-7450}}
      SANDBOXD_IMAGE: ${SANDBOXD_IMAGE:-}
      SANDBOXD_BASE_IMAGE: ${SANDBOXD_BASE_IMAGE:-}
      SANDBOXD_DATABASE_URL: postgresql://sandboxd@postgres/sandboxd
      # Not in the URL, where it would need escaping.
      PGPASSWORD: &postgres-password ${POSTGRES_PASSWORD:?set it, or run make up to write random secrets to .env}
      SANDBOXD_STORE_URL: s3://sandboxd/store
      AWS_ENDPOINT_URL: http://s3:9000
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: &s3-key-id GK000000000000000000000001 # Garage takes only GK and 24 hex digits
      AWS_SECRET_ACCESS_KEY: &s3-secret-key ${S3_SECRET_KEY:?set it, or run make up to write random secrets to .env}
      AWS_EC2_METADATA_DISABLED: "true"
      no_proxy: s3,127.0.0.1 # the docker CLI hands its proxy settings to containers
    ports:
      - 127.0.0.1:${SANDBOXD_PORT:-7450}:7450
    volumes:
      - daemon:/data
      - type: bind
        source: ${SANDBOXD_DOCKER_SOCKET:-/var/run/docker.sock}
        target: /var/run/docker.sock
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:7450/healthz')"]
      interval: 5s
      timeout: 20s
      start_period: 15m # the first start builds the default image

  postgres:
    image: ${SANDBOXD_POSTGRES_IMAGE:-postgres:15-bookworm}
    restart: unless-stopped
    environment:
      POSTGRES_USER: sandboxd
      POSTGRES_DB: sandboxd
      POSTGRES_PASSWORD: *postgres-password
      PGDATA: /var/lib/postgresql/data # images from 18 on would put it outside the volume
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: the temporary server of the first start answers on the Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sandboxd]
      interval: 2s
      timeout: 10s
      retries: 5
      start_period: 2m

  s3:
    build:
      context: deploy/compose
      dockerfile: garage.Dockerfile
      args:
        GARAGE: ${SANDBOXD_GARAGE_IMAGE:-dxflrs/garage:v2.2.0}
        BASE: ${SANDBOXD_DAEMON_BASE:-python:3.11-slim-bookworm}
    init: true
    restart: unless-stopped
    environment:
      S3_KEY_ID: *s3-key-id
      S3_SECRET_KEY: *s3-secret-key
      RUST_LOG: warn # otherwise it logs every request
    volumes:
      - garage:/data
    healthcheck:
      test: test -e /tmp/ready && garage status
      interval: 2s
      timeout: 10s
      retries: 5
      start_period: 2m

volumes:
  daemon:
  postgres:
  garage:
