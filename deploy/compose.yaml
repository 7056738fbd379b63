# One machine, a container for each service. docs/running.md has the commands.
#
# Predictors are the deployer's children, and the others find them on loopback and stop them by
# their process ids. So all the containers share the network and the processes of the first.
name: tiltyard

x-image: &image
  image: tiltyard:0.1.0
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges=true]

x-settings: &settings
  TILTYARD_NATS_URL: 127.0.0.1:4222
  TILTYARD_NATS_USER: services
  TILTYARD_NATS_PASSWORD: ty${NATS_SERVICES_PASSWORD:?set it to random letters and digits}

x-service: &service
  <<: *image
  network_mode: service:nats
  pid: service:nats
  depends_on: [nats]
  volumes: [data:/var/lib/tiltyard]
  env_file: [{path: tiltyard.env, required: false}]
  environment: *settings

services:
  nats:
    <<: *image
    build: {context: .., dockerfile: deploy/Dockerfile}
    init: true
    command:
      - sh
      - -ec
      - |
        mkdir -p /var/lib/tiltyard/nats/ports
        cd /var/lib/tiltyard/nats
        cp /etc/nats/*.conf .
        touch keys.conf
        exec nats-server --config nats.conf --addr 0.0.0.0 --pid nats.pid
    environment:
      NATS_PORT: "4222"
      # With letters first, or NATS would read a password that starts with a digit as a number.
      SERVICES_PASSWORD: ty${NATS_SERVICES_PASSWORD}
      OPERATOR_PASSWORD: ty${NATS_OPERATOR_PASSWORD:?set it to random letters and digits}
    volumes:
      - data:/var/lib/tiltyard
      - ./local/nats.conf:/etc/nats/nats.conf:ro
      - ./nats/accounts.conf:/etc/nats/accounts.conf:ro
    # On this machine's loopback only, since nothing here has TLS.
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:9000:9000", "127.0.0.1:4222:4222"]

  nats-accounts:
    <<: *service
    command:
      - tiltyard
      - nats-accounts
      - --file=/var/lib/tiltyard/nats/keys.conf
      - --pid-file=/var/lib/tiltyard/nats/nats.pid

  deployment-manager:
    <<: *service
    command: [tiltyard-deployment-manager, --listen=0.0.0.0:9000, --allow-plaintext]
    environment:
      <<: *settings
      TILTYARD_ADMIN_TOKEN: ${TILTYARD_TOKEN:?set it to at least 16 random characters}

  gateway:
    <<: *service
    command: [tiltyard-gateway, --listen=0.0.0.0:8080, --allow-plaintext]
    environment:
      TILTYARD_SERVER: http://127.0.0.1:9000
      TILTYARD_GUEST_KEY: ${TILTYARD_TOKEN}

  mkmlizer: {<<: *service, command: [tiltyard-mkmlizer, work]}
  deployer: {<<: *service, command: [tiltyard-deployer]}
  stress-checker: {<<: *service, command: [tiltyard-stress-checker]}
  scorer: {<<: *service, command: [tiltyard-scorer]}
  deleter: {<<: *service, command: [tiltyard-deleter]}

volumes:
  data:
