# A guarded federation: four honest sites and one free rider, with TLS and node authentication.
#
#   docker compose up --build
#
# docs/deployment.md has the settings, and how to add real sites.
name: freerider

# Docker hands the host's proxy to containers, and these only ever call each other.
x-no-proxy: &no-proxy
  no_proxy: "*"
  NO_PROXY: "*"

x-service: &service
  image: flwr-freerider
  pull_policy: never # It is built here, by the keys service.
  environment: *no-proxy
  init: true
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  logging:
    driver: json-file
    options: { max-size: 10m }

x-health: &health
  interval: 10s
  timeout: 15s
  retries: 3
  start_period: 2m

x-site: &site
  <<: *service
  entrypoint:
    - flower-supernode
    - --superlink=gateway:8443
    - --root-certificates=/public/ca.crt
    - --auth-supernode-private-key=/key/site.key
    - --port=9094
  environment:
    <<: *no-proxy
    OMP_NUM_THREADS: "1" # The sites share this machine's cores.
  networks: [sites]
  depends_on:
    gateway: { condition: service_healthy }
    registry: { condition: service_completed_successfully }
  healthcheck:
    <<: *health
    test: [CMD, python, -m, flwr_freerider.deploy, health, --ca=/public/ca.crt,
           "http://127.0.0.1:9094/health", "https://gateway:8443/health"]
  # After a crash the SuperLink turns a site away for up to a minute, and the site exits each time.
  restart: unless-stopped

services:
  # Makes the certificates and keys at first start, and exits.
  keys:
    <<: *service
    build:
      context: .
      args: [BASE_IMAGE, TORCH]
    entrypoint: [python, -m, flwr_freerider.deploy, keys, /keys,
                 --hosts, superlink, gateway, "${FREERIDER_HOST:-localhost}",
                 --sites, site-a, site-b, site-c, site-d, site-e]
    # New volumes belong to root. This service fills them and hands the files to the image's user.
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    volumes:
      - authority:/keys/authority
      - tls:/keys/server
      - public:/keys/public
      - site-a-key:/keys/sites/site-a
      - site-b-key:/keys/sites/site-b
      - site-c-key:/keys/sites/site-c
      - site-d-key:/keys/sites/site-d
      - site-e-key:/keys/sites/site-e
    restart: "no"

  # Flower's server, which runs the ServerApp. Whoever reaches its port controls the federation,
  # so the port is never published and no site shares its network.
  superlink:
    <<: *service
    entrypoint:
      - flower-superlink
      - --host=0.0.0.0
      - --port=8000
      - --ssl-ca-certfile=/public/ca.crt
      - --ssl-certfile=/tls/server.crt
      - --ssl-keyfile=/tls/server.key
      - --enable-supernode-auth
      - --database=/state/superlink.db
      - --disable-runtime-dependency-installation
    networks: [control]
    volumes: [public:/public:ro, tls:/tls:ro, state:/state, runs:/runs]
    depends_on:
      keys: { condition: service_completed_successfully }
    healthcheck:
      <<: *health
      test: [CMD, python, -m, flwr_freerider.deploy, health, --ca=/public/ca.crt,
             "https://127.0.0.1:8000/health"]
    restart: unless-stopped

  # Where the sites connect. It passes on the Fleet API and nothing else.
  gateway:
    <<: *service
    entrypoint:
      - python
      - -m
      - flwr_freerider.deploy
      - gateway
      - --host=0.0.0.0
      - --port=8443
      - --superlink=superlink:8000
      - --ca=/public/ca.crt
      - --tls=/tls
    networks: [control, sites]
    ports: ["${FREERIDER_BIND:-127.0.0.1}:${FREERIDER_PORT:-8443}:8443"]
    volumes: [public:/public:ro, tls:/tls:ro]
    depends_on:
      superlink: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, -m, flwr_freerider.deploy, health, --ca=/public/ca.crt,
             "https://127.0.0.1:8443/health"]
    restart: unless-stopped

  # Registers the sites below, and exits. `docker compose run registry ...` manages other sites.
  registry:
    <<: *service
    entrypoint:
      - python
      - -m
      - flwr_freerider.deploy
      - registry
      - --superlink=superlink:8000
      - --ca=/public/ca.crt
      - --names=/runs/names.json
    command: [add-all, /public/sites]
    networks: [control]
    volumes: [public:/public:ro, runs:/runs]
    depends_on:
      superlink: { condition: service_healthy }
    restart: "no"

  # Submits the run, submits it again after a crash of the server, and names the free riders.
  job:
    <<: *service
    entrypoint:
      - python
      - -m
      - flwr_freerider.deploy
      - job
      - --superlink=superlink:8000
      - --ca=/public/ca.crt
      - --names=/runs/names.json
      - --out=/runs/${FREERIDER_RUN:-demo}
      - --run-config=clients=5 rounds=8 action="withhold" round-timeout=120
      - --run-config=${FREERIDER_CONFIG:-}
    networks: [control]
    volumes: [public:/public:ro, runs:/runs:ro]
    depends_on:
      registry: { condition: service_completed_successfully }
    restart: on-failure:5

  # A site's role and data are in its own configuration. The server is told neither.
  site-a:
    <<: *site
    command: [--node-config, partition-id=0 num-partitions=5 algorithm="moon"]
    volumes: [public:/public:ro, site-a-key:/key:ro]

  site-b:
    <<: *site
    command: [--node-config, partition-id=1 num-partitions=5 algorithm="moon"]
    volumes: [public:/public:ro, site-b-key:/key:ro]

  site-c:
    <<: *site
    command: [--node-config, partition-id=2 num-partitions=5 algorithm="sgd"]
    volumes: [public:/public:ro, site-c-key:/key:ro]

  site-d:
    <<: *site
    command: [--node-config, partition-id=3 num-partitions=5 algorithm="sgd"]
    volumes: [public:/public:ro, site-d-key:/key:ro]

  site-e:
    <<: *site
    command: [--node-config, partition-id=4 num-partitions=5 attack="linear"]
    volumes: [public:/public:ro, site-e-key:/key:ro]

networks:
  control: { internal: true }
  sites:

volumes:
  authority:
  tls:
  public:
  state:
  runs:
  site-a-key:
  site-b-key:
  site-c-key:
  site-d-key:
  site-e-key:
