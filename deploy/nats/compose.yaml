# Three JetStream servers on one host, from the folders that yardctl init writes:
#
#   yardctl init fleet --url tls://HOST:4222 tls://HOST:4223 tls://HOST:4224
#   FLEET=$PWD/fleet FLEET_OWNER=$(id -u) docker compose -f deploy/nats/compose.yaml up -d
#
# For a fleet of one server, or one server on each host, name the service: up -d nats-0
name: sandyard

x-server: &server
  image: ${NATS_IMAGE:-nats:2.15-alpine}
  entrypoint: [nats-server, --config, nats.conf]
  working_dir: /nats
  user: ${FLEET_OWNER:?set it to the id of the user who owns the fleet's folder}
  # The servers listen where their files say.
  network_mode: host
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped

services:
  nats-0:
    <<: *server
    volumes: ["${FLEET:?set it to the folder that yardctl init wrote}/nats-0:/nats"]
  nats-1:
    <<: *server
    volumes: ["${FLEET}/nats-1:/nats"]
  nats-2:
    <<: *server
    volumes: ["${FLEET}/nats-2:/nats"]
