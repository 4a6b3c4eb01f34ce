version: 1
name: source-corrupts-subscriptions
description: A subscriber's source serves another subscription than was asked for, and is named.
steps:
  - {do: compromise, on: follower, with: corrupt-subscriptions}
  - {do: await, until: progress, count: 10}
  - {do: subscribe, on: culprits}
  - {do: await, until: named}
