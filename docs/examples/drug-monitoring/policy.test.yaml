version: 1
defaults: {channel: prescriptions, service: ward-3}
principals:
  nurse-1: {roles: [prescriber]}
  nurse-2: {roles: [prescriber]}
  auditor: {roles: [auditor]}
  doctor: {roles: [doctor]}
  regulator: {roles: [regulator]}

tests:
  - name: an auditor sees controlled drugs only, without the patient
    steps:
      - subscribe: {as: auditor}
      - publish: &morphine
          {label: morphine, as: nurse-1, type: prescribe, value: after surgery,
           attributes: {prescriber_id: nurse-1, drug_id: morphine, dosage: 10, patient_id: p1, condition: fracture}}
      - publish: &aspirin
          {label: aspirin, as: nurse-1, type: prescribe, value: with food,
           attributes: {prescriber_id: nurse-1, drug_id: aspirin, dosage: 300, patient_id: p2, condition: fever}}
      - expect:
          auditor:
            - event: morphine
              transformed: &anonymous {type: prescribe, attributes: {prescriber_id: nurse-1, drug_id: morphine, dosage: 10}}

  - name: an investigation reveals what that prescriber wrote before it
    steps:
      - publish: *morphine
      - publish: *aspirin
      - publish:
          {label: other, as: nurse-2, type: prescribe, value: at night,
           attributes: {prescriber_id: nurse-2, drug_id: fentanyl, dosage: 1, patient_id: p3, condition: burn}}
      - subscribe: {label: before, as: auditor, from: beginning, to: now, attributes: {prescriber_id: nurse-1}}
      - publish: {as: regulator, channel: investigations, type: investigation, value: case 17, attributes: {prescriber_id: nurse-1, open: true}}
      - subscribe: {label: after, as: auditor, from: beginning, to: now, attributes: {prescriber_id: nurse-1}}
      - subscribe: {label: colleague, as: auditor, from: beginning, to: now, attributes: {prescriber_id: nurse-2}}
      - expect:
          before: [{event: morphine, replayed: true, transformed: *anonymous}]
          after: [{event: morphine, replayed: true}]
          colleague:
            - {event: other, replayed: true, transformed: {type: prescribe, attributes: {prescriber_id: nurse-2, drug_id: fentanyl, dosage: 1}}}

  - name: a replay that names no prescriber is refused
    steps:
      - subscribe: {as: auditor, from: beginning}
        refused: not_permitted

  - name: filters cannot find out what a transform hides
    steps:
      - subscribe: {label: by attribute, as: auditor, attributes: {patient_id: p1}}
      - subscribe: {label: by condition, as: auditor, where: "e.patient_id == 'p1'"}
      - publish: *morphine
      - expect: {by attribute: [], by condition: []}

  - name: a doctor's stream silently omits a sensitive condition
    steps:
      - subscribe: {as: doctor}
      - publish: *morphine
      - publish:
          {as: nurse-1, type: prescribe, value: daily,
           attributes: {prescriber_id: nurse-1, drug_id: dolutegravir, dosage: 50, patient_id: p4, condition: hiv}}
      - publish: *aspirin
      - expect: {doctor: [morphine, aspirin]}

  - name: nobody writes under another's name, opens their own case or reads without a role
    steps:
      - publish: {as: nurse-2, type: prescribe, value: x, attributes: {prescriber_id: nurse-1, drug_id: morphine}}
        refused: not_permitted
      - publish: {as: auditor, channel: investigations, type: investigation, value: x, attributes: {prescriber_id: nurse-1, open: true}}
        refused: not_permitted
      - subscribe: {as: nurse-1}
        refused: not_permitted
      - subscribe: {}
        refused: not_permitted
