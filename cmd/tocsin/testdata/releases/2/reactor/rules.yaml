version: 1
service: report
channel: threats
tasks: [map]
plans: [{name: first, bind: {map: a}}, {name: second, bind: {map: b}}]
rules:
  - name: flood
    type: ThreatLevelChange
    when: value > 0
    do:
      - recompose
      - command: [sh, -c, 'test -e open && exec cat >> done; test -e tried || echo "$TOCSIN_IDEMPOTENCY_KEY" > tried; exit 1']
        attempts: 1000
      - command: ["false"]
        attempts: 1
