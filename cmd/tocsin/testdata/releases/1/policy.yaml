version: 1
channels:
  pub:
    open: true
    publish:
      - allow: "'publisher' in user.roles"
  private:
    publish:
      - allow: "'publisher' in user.roles"
    read:
      - subscribe: "'publisher' in user.roles"
