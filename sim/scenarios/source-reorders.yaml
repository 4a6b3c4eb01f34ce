version: 1
name: source-reorders
description: A subscriber's source swaps notifications, and is named.
steps:
  - {do: compromise, on: follower, with: reorder}
  - {do: await, until: progress, count: 10}
  - {do: subscribe, on: culprits}
  - {do: await, until: named}
