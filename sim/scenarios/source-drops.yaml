version: 1
name: source-drops
description: A subscriber's source leaves notifications out, and is named.
steps:
  - {do: compromise, on: follower, with: drop}
  - {do: await, until: progress, count: 10}
  - {do: subscribe, on: culprits}
  - {do: await, until: named}
