version: 1
defaults: {channel: quotes}
principals:
  exchange: {roles: [exchange]}
  billing: {roles: [billing]}
  fund: {}
  bank: {}

tests:
  - name: only paying subscribers read
    steps:
      - &pay
        publish: {as: billing, channel: billing, service: accounts, type: payment, value: 100, attributes: {customer: fund, paid: true}}
      - subscribe: {as: fund}
      - subscribe: {as: bank}
        refused: not_permitted
      - subscribe: {}
        refused: not_permitted
      - publish: {label: first, as: exchange, service: ACME, type: quote, value: 41.5}
      - expect: {fund: [first]}

  - name: a missed payment ends the stream
    steps:
      - *pay
      - subscribe: {as: fund}
      - publish: {label: first, as: exchange, service: ACME, type: quote, value: 41.5}
      - publish: {as: billing, channel: billing, service: accounts, type: payment, value: 0, attributes: {customer: fund, paid: false}}
      - publish: {as: exchange, service: ACME, type: quote, value: 42}
      - expect: {fund: [first, {end: not_permitted}]}

  - name: there is no replay, which would not be billed
    steps:
      - *pay
      - subscribe: {as: fund, from: beginning}
        refused: not_permitted

  - name: customers neither quote nor mark themselves as paid
    steps:
      - publish: {as: bank, service: ACME, type: quote, value: 1}
        refused: not_permitted
      - publish: {as: bank, channel: billing, service: accounts, type: payment, value: 0, attributes: {customer: bank, paid: true}}
        refused: not_permitted
