version: 1
name: source-delays
description: A subscriber's source sits on its notifications, and is swapped for another.
steps:
  - {do: compromise, on: follower, with: delay}
  - {do: await, until: progress, count: 10}
  - {do: subscribe, on: culprits}
  - {do: await, until: fired}
