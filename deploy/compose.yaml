# cell-3, with a container for each process. In this directory:
#   slotwise keys cell-3 --out keys
#   SLOTWISE_USER=$(id -u):$(id -g) docker compose up --build
#   docker compose exec station slotwise status
name: slotwise

x-process: &process
  pull_policy: never
  # The keys are readable by their owner alone.
  user: ${SLOTWISE_USER:-10001:10001}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [cell]
  restart: unless-stopped

x-device: &device
  <<: *process
  image: slotwise-device
  depends_on: [station]

services:
  station:
    <<: *process
    image: slotwise
    build: { context: .., dockerfile: deploy/Containerfile }
    command: bs cell-3 --listen tcp://0.0.0.0:5750 --key /run/secrets/station --log-format json
    secrets: [station]
  ue1:
    <<: *device
    build: { context: .., dockerfile: deploy/Containerfile.device }
    command: --name ue1 --connect tcp://station:5750 --key /run/secrets/ue1 --log-format json
    secrets: [ue1]
  ue2:
    <<: *device
    command: --name ue2 --connect tcp://station:5750 --key /run/secrets/ue2 --log-format json
    secrets: [ue2]
  ue3:
    <<: *device
    command: --name ue3 --connect tcp://station:5750 --key /run/secrets/ue3 --log-format json
    secrets: [ue3]

networks:
  cell: { internal: true }

secrets:
  station: { file: keys/station.key }
  ue1: { file: keys/device-ue1.key }
  ue2: { file: keys/device-ue2.key }
  ue3: { file: keys/device-ue3.key }
