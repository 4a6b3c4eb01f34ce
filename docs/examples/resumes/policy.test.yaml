version: 1
defaults: {channel: resumes, service: job-board}
principals:
  applicant: {roles: [applicant]}
  recruiter: {roles: [recruiter]}

# The policy sees what a broker sees: "sealed" for the value, and a token for the skill.
tests:
  - name: a recruiter finds past and future resumes by token
    steps:
      - publish: {label: earlier, as: applicant, type: resume, value: sealed, sealed: true, attributes: {skill: "blind1:AAAA"}}
      - subscribe: {as: recruiter, from: beginning, attributes: {skill: "blind1:AAAA"}}
      - publish: {as: applicant, type: resume, value: sealed, sealed: true, attributes: {skill: "blind1:BBBB"}}
      - publish: {label: later, as: applicant, type: resume, value: sealed, sealed: true, attributes: {skill: "blind1:AAAA"}}
      - expect: {recruiter: [{event: earlier, replayed: true}, later]}

  - name: a resume that is not sealed and blinded is refused
    steps:
      - publish: {as: applicant, type: resume, value: Ten years of welding, attributes: {skill: welding}}
        refused: not_permitted
      - publish: {as: applicant, type: resume, value: sealed, sealed: true, attributes: {skill: welding}}
        refused: not_permitted

  - name: only recruiters search, and only by token
    steps:
      - subscribe: {as: applicant, attributes: {skill: "blind1:AAAA"}}
        refused: not_permitted
      - subscribe: {as: recruiter}
        refused: not_permitted
      - subscribe: {as: recruiter, attributes: {skill: welding}}
        refused: not_permitted
