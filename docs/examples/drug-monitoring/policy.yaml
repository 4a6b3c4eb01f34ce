version: 1

types: [prescribe, investigation]

tables:
  controlled: [morphine, oxycodone, fentanyl]
  sensitive: [hiv]

fluents:
  investigating:
    channel: investigations
    type: investigation
    key: [prescriber_id]
    holds: bool(e.open)

channels:
  investigations:
    publish:
      - type: investigation
        allow: "'regulator' in user.roles"

  prescriptions:
    publish:
      # Prescribers write under their own name only.
      - type: prescribe
        allow: "'prescriber' in user.roles && e.prescriber_id == user.name"
    read:
      - type: prescribe
        subscribe: "'auditor' in user.roles"
        replay: "'auditor' in user.roles && has(req.prescriber_id)"
        restrict: e.drug_id in controlled
        transform:
          when: "!investigating(e.prescriber_id)"
          keep: [drug_id, dosage, prescriber_id]

      - type: prescribe
        subscribe: "'doctor' in user.roles"
        restrict: "!(e.condition in sensitive)"
