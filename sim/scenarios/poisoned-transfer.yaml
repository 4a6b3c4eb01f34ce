version: 1
name: poisoned-transfer
description: A broker spoils the ledger that replacements and lagging brokers copy from it.
steps:
  - {do: compromise, on: 2, with: poison-transfer}
  # Slot 4 falls behind, and for a while can fetch from the liar alone.
  - {do: crash, on: 4}
  - {do: await, until: progress}
  - {do: refresh, on: 1}
  - {do: lose, messages: fetch, from: [1, 3]}
  - {do: restart, on: 4}
  - {do: start-refresh, on: 3}
  - {do: await, until: fired, for: 10s}
  - {do: heal}
  - {do: refresh, on: 3}
