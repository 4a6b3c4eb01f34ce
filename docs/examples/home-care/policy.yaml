version: 1

types: [vital_signs, emergency, care]

fluents:
  treats:
    channel: registry
    type: care
    key: [doctor, patient_id]
    holds: bool(e.active)
  emergency:
    channel: homes
    type: emergency
    key: [patient_id]
    holds: bool(e.active)

channels:
  registry:
    publish:
      - type: care
        allow: "'registrar' in user.roles"

  homes:
    publish:
      # The sensors in a home speak for their own patient only.
      - type: [vital_signs, emergency]
        allow: user.patient == e.patient_id
    read:
      - type: emergency
        subscribe: treats(user.name, req.patient_id)
      - type: vital_signs
        subscribe: treats(user.name, req.patient_id)
        transform:
          when: "!emergency(e.patient_id)"
          keep: [patient_id]
          set:
            pulse: "e.pulse >= 60 && e.pulse <= 80 ? 'OK' : 'CHECK'"
            place: "e.place == 'home' ? 'HOME' : 'NOT HOME'"
    auto_replay:
      - type: vital_signs
        becomes: emergency
        match: [patient_id]
        last: 2h
