# Copy node.example.toml to skillauditor.toml and fill it in. Set POSTGRES_PASSWORD and
# READER_PASSWORD (letters and digits) in .env. Then: docker compose up --build
name: skillauditor

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Containerfile
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  volumes:
    - ./skillauditor.toml:/etc/skillauditor/skillauditor.toml:ro

services:
  postgres:
    # An existing volume opens only with the major version that created it.
    image: docker.io/library/postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: skillauditor
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      READER_PASSWORD: ${READER_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./reader.sql:/docker-entrypoint-initdb.d/reader.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=skillauditor]
      interval: 2s

  kubo:
    image: docker.io/ipfs/kubo:v0.40.1
    restart: unless-stopped
    environment:
      IPFS_PROFILE: server
      IPFS_TELEMETRY: "off"
    volumes:
      - kubo:/data/ipfs
    ports: ["4001:4001", "4001:4001/udp"]  # its peers; its API stays inside

  follower:
    <<: *node
    environment:
      SKILLAUDITOR_DATABASE_URL: postgresql://skillauditor:${POSTGRES_PASSWORD:?}@postgres/skillauditor
    depends_on:
      postgres: {condition: service_healthy}
      kubo: {condition: service_started}

  api:
    <<: *node
    command: [node, --api-only]
    environment:
      SKILLAUDITOR_DATABASE_URL: postgresql://reader:${READER_PASSWORD:?}@postgres/skillauditor
    depends_on: [follower]
    deploy:
      replicas: 2
    ports: ["127.0.0.1:8730-8731:8730"]  # for a reverse proxy with TLS

volumes:
  postgres:
  kubo:
