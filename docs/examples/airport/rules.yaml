version: 1
service: http://127.0.0.1:8480/report
bpmn: airport.bpmn
# Short, to keep the tour quick. Minutes suit a real service.
settle: 3s

plans:
  - name: first-map
    bind:
      geography: http://127.0.0.1:8480/geography
      weather: http://127.0.0.1:8480/weather
      map: http://127.0.0.1:8480/first-map
  - name: second-map
    like: first-map
    bind:
      map: http://127.0.0.1:8480/second-map

rules:
  - name: flood
    type: ThreatLevelChange
    subtype: DDoS attack
    when: value >= 0.5
    do: recompose

  - name: weak-crypto
    type: ThreatLevelChange
    subtype: Vulnerable crypto library
    when: value > 0
    # Patching one flaw does not clear another.
    per: threat_id
    do:
      - recompose
      - webhook: http://127.0.0.1:8480/tickets
    cleared:
      - webhook: http://127.0.0.1:8480/tickets
