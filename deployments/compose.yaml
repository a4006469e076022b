# Untested. Load your tables into the database, then:
#   POSTGRES_PASSWORD=... docker compose -f deployments/compose.yaml up
services:
  database:
    image: postgres:17
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a password}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "postgres"]
      interval: 5s
    restart: unless-stopped
  recmill:
    build: { context: .., dockerfile: deployments/Containerfile }
    environment:
      SHOP_DATABASE: postgresql://postgres@database/shop
      PGPASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["state:/home/recmill", "./shop.toml:/home/recmill/recmill.toml:ro"]
    depends_on:
      database: { condition: service_healthy }
    init: true
    restart: unless-stopped

volumes:
  database:
  state:
