version: 1
name: leader-equivocates
description: The leader forks its followers and signs for every branch, and is replaced.
steps:
  - {do: pin-leader}
  - {do: compromise, on: leader, with: [fork, double-sign]}
  - {do: await, until: fired}
  - {do: await, until: progress}
  - {do: await, until: deleted}
