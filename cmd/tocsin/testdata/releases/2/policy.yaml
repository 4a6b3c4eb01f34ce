version: 1
channels:
  pub: &open
    open: true
    publish:
      - allow: "'publisher' in user.roles"
  inputs: *open
  outputs: *open
  threats: *open
  private:
    publish:
      - allow: "'publisher' in user.roles"
    read:
      - subscribe: "'publisher' in user.roles"
        replay: "'publisher' in user.roles"
