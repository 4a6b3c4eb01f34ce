version: 1

types: [quote, payment]

fluents:
  paying:
    channel: billing
    type: payment
    key: [customer]
    holds: bool(e.paid)

channels:
  billing:
    publish:
      - type: payment
        allow: "'billing' in user.roles"

  quotes:
    publish:
      - type: quote
        allow: "'exchange' in user.roles"
    read:
      - subscribe: paying(user.name)

limits:
  default: {size: 1KiB, rate: 100, subscriptions: 5}
  roles:
    exchange: {rate: unlimited}
