version: 1
name: source-unfiltered
description: A subscriber's source ignores the filter, and is named.
steps:
  - {do: compromise, on: follower, with: unfiltered}
  - {do: await, until: progress, count: 10}
  - {do: subscribe, on: culprits}
  - {do: await, until: named}
