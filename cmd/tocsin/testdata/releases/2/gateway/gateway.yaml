version: 1
state: state
inputs:
  poll:
    - {name: catalogue, file: catalogue.jsonl, every: 1h, channel: inputs, service: maps, type: ServiceChange}
  follow:
    - {name: log, file: log.jsonl, channel: inputs, service: maps, type: ThreatLevelChange}
  syslog:
    - {name: switches, listen: "tcp://127.0.0.1:0", channel: inputs, principal_key_file: stranger.key}
webhooks:
  - {name: hook, channel: outputs, url_file: hook.url, body: .value}
queues:
  - {name: work, channel: outputs, ack_timeout: 1h}
