version: 1
name: censor-on-slow-network
description: The leader censors while the refresher's network is slow, which excuses delays only for a while.
rate: 5
steps:
  - {do: pin-leader}
  - {do: slow, on: refresher, by: 200ms}
  - {do: compromise, on: leader, with: censor}
  - {do: await, until: fired}
  - {do: await, until: evicted}
