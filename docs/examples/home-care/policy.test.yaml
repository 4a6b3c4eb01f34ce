version: 1
defaults: {channel: homes, service: sensors}
principals:
  home-1: {attributes: {patient: p1}}
  home-2: {attributes: {patient: p2}}
  doctor: {}
  registrar: {roles: [registrar]}

tests:
  - name: a doctor sees coarse readings of their own patient
    steps:
      - &begin_care
        publish: {as: registrar, channel: registry, type: care, value: admitted, attributes: {doctor: doctor, patient_id: p1, active: true}}
      - &follow
        subscribe: {as: doctor, attributes: {patient_id: p1}}
      - &resting
        publish: {label: resting, as: home-1, type: vital_signs, value: reading, attributes: {patient_id: p1, pulse: 72, place: home}}
      - &out
        publish: {label: out, as: home-1, type: vital_signs, value: reading, attributes: {patient_id: p1, pulse: 118, place: station}}
      - &neighbour
        publish: {as: home-2, type: vital_signs, value: reading, attributes: {patient_id: p2, pulse: 65, place: home}}
      - expect: &coarse
          doctor:
            - {event: resting, transformed: {type: vital_signs, attributes: {patient_id: p1, pulse: OK, place: HOME}}}
            - {event: out, transformed: {type: vital_signs, attributes: {patient_id: p1, pulse: CHECK, place: NOT HOME}}}

  - name: an emergency replays the last two hours in detail, before anything later
    steps:
      - *begin_care
      - *follow
      - *resting
      - wait: 90m
      - *out
      - *neighbour
      - expect: *coarse
      - wait: 31m
      - publish: {label: alarm, as: home-1, type: emergency, value: fall, attributes: {patient_id: p1, active: true}}
      - publish: {label: fallen, as: home-1, type: vital_signs, value: reading, attributes: {patient_id: p1, pulse: 140, place: station}}
      - expect:
          doctor: [{event: out, replayed: true}, alarm, fallen]
      - publish: {label: over, as: home-1, type: emergency, value: safe, attributes: {patient_id: p1, active: false}}
      - publish: {label: back, as: home-1, type: vital_signs, value: reading, attributes: {patient_id: p1, pulse: 70, place: home}}
      - expect:
          doctor:
            - over
            - {event: back, transformed: {type: vital_signs, attributes: {patient_id: p1, pulse: OK, place: HOME}}}

  - name: ending the care relationship ends the stream
    steps:
      - *begin_care
      - *follow
      - publish: {as: registrar, channel: registry, type: care, value: discharged, attributes: {doctor: doctor, patient_id: p1, active: false}}
      - *resting
      - expect: {doctor: [{end: not_permitted}]}

  - name: a discharge that would change nothing is refused
    steps:
      - publish: {as: registrar, channel: registry, type: care, value: discharged, attributes: {doctor: doctor, patient_id: p1, active: ended}}
        refused: bad_event

  - name: other patients, and the past, stay closed
    steps:
      - *begin_care
      - subscribe: {as: doctor, attributes: {patient_id: p2}}
        refused: not_permitted
      - subscribe: {as: doctor}
        refused: not_permitted
      - subscribe: {as: doctor, attributes: {patient_id: p1}, from: beginning}
        refused: not_permitted
      - publish: {as: home-2, type: emergency, value: fall, attributes: {patient_id: p1, active: true}}
        refused: not_permitted
