version: 1

types: [resume]

channels:
  resumes:
    publish:
      # Refuses a resume that is not sealed, or whose skill is not blinded.
      - type: resume
        allow: >
          'applicant' in user.roles &&
          e.sealed && e.value == 'sealed' && e.skill.startsWith('blind1:')
    read:
      # A search names one skill, by its token.
      - subscribe: &search "'recruiter' in user.roles && req.skill.startsWith('blind1:')"
        replay: *search
