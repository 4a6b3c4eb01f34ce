version: 1
name: source-forges
description: A subscriber's source invents notifications, and is named.
steps:
  - {do: compromise, on: follower, with: forge}
  - {do: await, until: progress, count: 10}
  - {do: subscribe, on: culprits}
  - {do: await, until: named}
